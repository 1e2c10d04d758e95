shop:
  target: grading
  outputs:
    grading:
      type: duckdb
      path: /tmp/grading.duckdb
