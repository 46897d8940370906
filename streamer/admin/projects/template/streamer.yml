# Paths are relative to this file. ${NAME} and ${NAME:-default} come from the environment.
home: lake
# catalog: postgresql://streamer@${DB_HOST}/streamer
tables: tables
udfs: udfs.py

spark:
  spark.sql.session.timeZone: UTC

settings:
  default_schedule_seconds: 5
  # alert_webhook: ${env:ALERT_URL}

sources:
  # Edit the file, or add another beside it, while `streamer run` is running.
  orders:
    path: data/orders
    schema: id INT, customer STRING, region STRING, amount DECIMAL(10,2)
    schedule: 5s
  # events:
  #   location: s3a://bucket/events
  # payments:
  #   bootstrap_servers: ${KAFKA:-127.0.0.1:9092}
  #   topic: shop.public.payments
