apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
  - name: dbt-revenue
    files:
      - environment__Dockerfile=task/environment/Dockerfile
      - environment__data__customers.csv=task/environment/data/customers.csv
      - environment__data__orders.csv=task/environment/data/orders.csv
      - instruction.md=task/instruction.md
      - solution__project__dbt_project.yml=task/solution/project/dbt_project.yml
      - solution__project__models__customer_revenue.sql=task/solution/project/models/customer_revenue.sql
      - solution__project__models__schema.yml=task/solution/project/models/schema.yml
      - solution__project__models__stg_customers.sql=task/solution/project/models/stg_customers.sql
      - solution__project__models__stg_orders.sql=task/solution/project/models/stg_orders.sql
      - solution__solve.sh=task/solution/solve.sh
      - task.toml=task/task.toml
      - tests__checks.py=task/tests/checks.py
      - tests__judge.py=task/tests/judge.py
      - tests__profiles.yml=task/tests/profiles.yml
      - tests__rubric.md=task/tests/rubric.md
      - tests__test.sh=task/tests/test.sh
