# Two nodes that share a Redis, on ports 6001 and 6002 of this machine. docs/deployment.md has the commands.
name: tabwire

x-node: &node
  build: ..
  read_only: true
  restart: unless-stopped
  # Keep it above drain_seconds.
  stop_grace_period: 40s
  ulimits:
    nofile: 131072
  depends_on:
    redis:
      condition: service_healthy
  environment:
    TABWIRE_REDIS_URL: redis://redis:6379
    TABWIRE_APP_ID: ${TABWIRE_APP_ID:-1}
    TABWIRE_APP_KEY: ${TABWIRE_APP_KEY:?set it to any random text}
    TABWIRE_APP_SECRET: ${TABWIRE_APP_SECRET:?set it to a long random text}
    TABWIRE_APP_API_TOKEN: ${TABWIRE_APP_API_TOKEN:?set it to another long random text}

services:
  node-1:
    <<: *node
    ports: ["127.0.0.1:6001:6001"]

  node-2:
    <<: *node
    ports: ["127.0.0.1:6002:6001"]

  redis:
    image: redis:7-alpine
    # With these settings a restart of Redis loses no event, and so causes no gap.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s

volumes:
  redis:
