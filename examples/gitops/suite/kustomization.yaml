# A suite kept in git: kubectl apply -k examples/gitops/suite
# The ConfigMap's name ends in a hash of the task's files, so editing them edits the job, and reruns that task alone.
resources:
  - job.yaml
configMapGenerator:
  - name: sum
    files:
      - tasks/sum/task.toml
      - tasks/sum/instruction.md
      - solution__solve.sh=tasks/sum/solution/solve.sh
      - tests__test.sh=tasks/sum/tests/test.sh
configurations:
  - references.yaml
