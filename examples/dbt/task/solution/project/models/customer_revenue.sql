select
    customers.customer_id,
    customers.country,
    count(orders.order_id) as paid_orders,
    coalesce(sum(orders.amount), 0) as revenue
from {{ ref('stg_customers') }} as customers
left join {{ ref('stg_orders') }} as orders
    on orders.customer_id = customers.customer_id and orders.status = 'paid'
group by customers.customer_id, customers.country
