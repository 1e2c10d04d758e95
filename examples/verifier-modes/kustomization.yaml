# kubectl apply -k examples/verifier-modes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
  - name: verifier-modes
    # A key cannot hold a slash, so `__` stands for one.
    files:
      - shared-default__instruction.md=shared-default/instruction.md
      - shared-default__solution__solve.sh=shared-default/solution/solve.sh
      - shared-default__task.toml=shared-default/task.toml
      - shared-default__tests__test.sh=shared-default/tests/test.sh
      - separate-explicit__instruction.md=separate-explicit/instruction.md
      - separate-explicit__solution__solve.sh=separate-explicit/solution/solve.sh
      - separate-explicit__task.toml=separate-explicit/task.toml
      - separate-explicit__tests__Dockerfile=separate-explicit/tests/Dockerfile
      - separate-explicit__tests__test.sh=separate-explicit/tests/test.sh
      - separate-implied__instruction.md=separate-implied/instruction.md
      - separate-implied__solution__solve.sh=separate-implied/solution/solve.sh
      - separate-implied__task.toml=separate-implied/task.toml
      - separate-implied__tests__test.sh=separate-implied/tests/test.sh
      - separate-reusing-environment__environment__Dockerfile=separate-reusing-environment/environment/Dockerfile
      - separate-reusing-environment__instruction.md=separate-reusing-environment/instruction.md
      - separate-reusing-environment__solution__solve.sh=separate-reusing-environment/solution/solve.sh
      - separate-reusing-environment__task.toml=separate-reusing-environment/task.toml
      - separate-reusing-environment__tests__Dockerfile=separate-reusing-environment/tests/Dockerfile
      - separate-reusing-environment__tests__test.sh=separate-reusing-environment/tests/test.sh
      - steps-all-shared__steps__extend__instruction.md=steps-all-shared/steps/extend/instruction.md
      - steps-all-shared__steps__extend__solution__solve.sh=steps-all-shared/steps/extend/solution/solve.sh
      - steps-all-shared__steps__extend__tests__test.sh=steps-all-shared/steps/extend/tests/test.sh
      - steps-all-shared__steps__extend__workdir__given.txt=steps-all-shared/steps/extend/workdir/given.txt
      - steps-all-shared__steps__write__instruction.md=steps-all-shared/steps/write/instruction.md
      - steps-all-shared__steps__write__solution__solve.sh=steps-all-shared/steps/write/solution/solve.sh
      - steps-all-shared__steps__write__tests__test.sh=steps-all-shared/steps/write/tests/test.sh
      - steps-all-shared__task.toml=steps-all-shared/task.toml
      - steps-all-shared__tests__expected.txt=steps-all-shared/tests/expected.txt
      - steps-all-separate__steps__extend__instruction.md=steps-all-separate/steps/extend/instruction.md
      - steps-all-separate__steps__extend__solution__solve.sh=steps-all-separate/steps/extend/solution/solve.sh
      - steps-all-separate__steps__extend__tests__test.sh=steps-all-separate/steps/extend/tests/test.sh
      - steps-all-separate__steps__write__instruction.md=steps-all-separate/steps/write/instruction.md
      - steps-all-separate__steps__write__solution__solve.sh=steps-all-separate/steps/write/solution/solve.sh
      - steps-all-separate__steps__write__tests__test.sh=steps-all-separate/steps/write/tests/test.sh
      - steps-all-separate__task.toml=steps-all-separate/task.toml
      - steps-one-separate__steps__apart__instruction.md=steps-one-separate/steps/apart/instruction.md
      - steps-one-separate__steps__apart__solution__solve.sh=steps-one-separate/steps/apart/solution/solve.sh
      - steps-one-separate__steps__apart__tests__test.sh=steps-one-separate/steps/apart/tests/test.sh
      - steps-one-separate__steps__together__instruction.md=steps-one-separate/steps/together/instruction.md
      - steps-one-separate__steps__together__solution__solve.sh=steps-one-separate/steps/together/solution/solve.sh
      - steps-one-separate__steps__together__tests__test.sh=steps-one-separate/steps/together/tests/test.sh
      - steps-one-separate__task.toml=steps-one-separate/task.toml
      - steps-mixed__steps__inherited__instruction.md=steps-mixed/steps/inherited/instruction.md
      - steps-mixed__steps__inherited__solution__solve.sh=steps-mixed/steps/inherited/solution/solve.sh
      - steps-mixed__steps__inherited__tests__test.sh=steps-mixed/steps/inherited/tests/test.sh
      - steps-mixed__steps__own__instruction.md=steps-mixed/steps/own/instruction.md
      - steps-mixed__steps__own__solution__solve.sh=steps-mixed/steps/own/solution/solve.sh
      - steps-mixed__steps__own__tests__Dockerfile=steps-mixed/steps/own/tests/Dockerfile
      - steps-mixed__steps__own__tests__test.sh=steps-mixed/steps/own/tests/test.sh
      - steps-mixed__steps__shared__instruction.md=steps-mixed/steps/shared/instruction.md
      - steps-mixed__steps__shared__solution__solve.sh=steps-mixed/steps/shared/solution/solve.sh
      - steps-mixed__steps__shared__tests__test.sh=steps-mixed/steps/shared/tests/test.sh
      - steps-mixed__task.toml=steps-mixed/task.toml
