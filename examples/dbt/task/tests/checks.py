"""The fixed checks, on what `dbt build` has just made. Exits with the first that fails."""

import json
import sys
from pathlib import Path

import duckdb

EXPECTED = [(1, "DE", 3, 55.75), (2, "DE", 1, 25.75), (3, "FR", 0, 0.0), (4, "NL", 0, 0.0)]

nodes = json.loads(Path("/tmp/target/manifest.json").read_text())["nodes"].values()
models = {node["name"]: node["unique_id"] for node in nodes if node["resource_type"] == "model"}
if missing := {"stg_customers", "stg_orders", "customer_revenue"} - models.keys():
    sys.exit(f"Missing models: {', '.join(sorted(missing))}")

tested = {model for node in nodes if node["resource_type"] == "test" for model in node["depends_on"]["nodes"]}
if models["customer_revenue"] not in tested:
    sys.exit("customer_revenue has no data test")

query = "select customer_id, country, paid_orders, round(revenue::double, 2) from customer_revenue order by 1"
rows = duckdb.connect("/tmp/grading.duckdb", read_only=True).sql(query).fetchall()
if rows != EXPECTED:
    sys.exit(f"customer_revenue holds {rows}, not {EXPECTED}")
print("The fixed checks passed.")
