{{ config(schedule='1m', refresh_mode='DIFFERENTIAL', fuse='on', fuse_ceiling=100000) }}

select region, count(*) as orders, sum(amount) as revenue
from {{ ref('orders') }}
group by region
