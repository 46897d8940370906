select region, revenue
from {{ ref('region_totals') }}
where revenue >= 100
