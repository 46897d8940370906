version: 2

models:
  - name: region_totals
    data_tests:
      - stream_table_healthy:
          arguments: {warn_seconds: 3600}
    columns:
      - name: region
        data_tests: [unique, not_null]
