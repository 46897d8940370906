FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
COPY . /source
ENV STREAMER_HOME=/lake STREAMER_CACHE=/opt/streamer
# The first statement fetches the jars, so that a container needs no network for them.
RUN pip install --no-cache-dir /source && streamer --home /tmp/first sql "SELECT 1" && rm -rf /source /tmp/first
ENTRYPOINT ["streamer"]
CMD ["run"]
