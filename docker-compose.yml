# PostgreSQL, Debezium, Kafka, a Spark cluster, Streamer, Prometheus and Grafana, with
# the shop of examples/debezium. Every port is on loopback.
x-spark: &spark
  build: {context: ., dockerfile: deploy/Dockerfile}
  volumes: ["./examples/debezium:/example:ro", "lake:/lake"]

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-example}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["./examples/debezium/database.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 5s
      timeout: 30s
      retries: 30

  connect:
    image: quay.io/debezium/connect:3.6.1.Final
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: shop
      CONFIG_STORAGE_TOPIC: connect-configs
      OFFSET_STORAGE_TOPIC: connect-offsets
      STATUS_STORAGE_TOPIC: connect-statuses
      CONNECT_CONFIG_PROVIDERS: env
      CONNECT_CONFIG_PROVIDERS_ENV_CLASS: org.apache.kafka.common.config.provider.EnvVarConfigProvider
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-example}
    ports: ["127.0.0.1:8083:8083"]
    volumes: ["./examples/debezium:/example:ro"]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
    # It is healthy once it has the connector, and that has made its topics.
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          curl -fsS -X PUT -H 'Content-Type: application/json' -d @/example/connector.json
          127.0.0.1:8083/connectors/shop/config >/dev/null &&
          curl -fsS 127.0.0.1:8083/connectors/shop/topics | grep shop.public.orders | grep -q shop.public.customers
      interval: 10s
      retries: 30

  spark-master:
    <<: *spark
    entrypoint: [spark-class, org.apache.spark.deploy.master.Master, --host, spark-master]
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    ports: ["127.0.0.1:8080:8080"]

  spark-worker:
    <<: *spark
    entrypoint: [spark-class, org.apache.spark.deploy.worker.Worker, --cores, "1", --memory, 1g]
    command: ["spark://spark-master:7077"]
    deploy: {replicas: 2}
    depends_on: [spark-master]

  streamer:
    <<: *spark
    entrypoint:
      - sh
      - -c
      - >-
        streamer sql -f /example/tables.sql &&
        exec streamer submit --master spark://spark-master:7077 --conf spark.sql.shuffle.partitions=4
    environment:
      KAFKA: kafka:19092
      STREAMER_METRICS_HOST: 0.0.0.0
    depends_on:
      connect: {condition: service_healthy}
      spark-worker: {condition: service_started}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/streamer.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/streamer.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/streamer.yml:ro
      - ./deploy/grafana/streamer.json:/dashboards/streamer.json:ro
    depends_on: [prometheus]

volumes:
  lake:
