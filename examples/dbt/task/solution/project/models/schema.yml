models:
  - name: stg_customers
    description: One row for each customer.
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
  - name: stg_orders
    description: One row for each order, whatever its status.
    columns:
      - name: order_id
        data_tests: [unique, not_null]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: "ref('stg_customers')", field: customer_id}
  - name: customer_revenue
    description: One row for each customer, with the number and sum of their paid orders.
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
