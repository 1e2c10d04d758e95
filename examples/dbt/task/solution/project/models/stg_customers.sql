select id as customer_id, name, upper(country) as country
from read_csv('/data/customers.csv')
