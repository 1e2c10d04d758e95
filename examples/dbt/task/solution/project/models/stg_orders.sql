select distinct id as order_id, customer_id, ordered_on, lower(status) as status, amount_cents / 100 as amount
from read_csv('/data/orders.csv')
