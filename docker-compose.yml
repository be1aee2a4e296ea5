# `docker compose up` serves on http://127.0.0.1:8000. The profiles and variables are in docs/deploy.md.
name: evenrank

x-keys: &keys
  EVENRANK_READ_KEY: ${EVENRANK_READ_KEY:-}
  EVENRANK_ADMIN_KEY: ${EVENRANK_ADMIN_KEY:-}

x-on-redis: &on-redis
  <<: *keys
  EVENRANK_CONFIG: /etc/evenrank/settings.toml
  EVENRANK_REDIS_URL: redis://redis:6379

x-on-cluster: &on-cluster
  <<: *on-redis
  EVENRANK_REDIS_URL: redis://node-1:6379
  EVENRANK_RETRIEVAL: redis

x-source: &source
  CATALOG_FILE: ${CATALOG_FILE:-}
  BUILD_FLAGS: ${BUILD_FLAGS:-}

x-mounts:
  - &keys-mount keys:/keys:ro
  - &settings-mount ${SETTINGS:-./deploy/settings.toml}:/etc/evenrank/settings.toml:ro
  - &catalog-mount ${CATALOG_DIR:-no-catalog}:/catalog:ro

x-job: &job
  build: { context: ., target: service }
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck: { disable: true }
  networks: [store]

x-logging: &logging
  driver: local # rotates, unlike the default

x-replica: &replica
  <<: *job
  environment: *on-redis
  volumes: [data:/data, *keys-mount, *settings-mount, *catalog-mount]
  networks: [default, store]
  healthcheck: { start_period: 180s }
  restart: unless-stopped
  stop_grace_period: 30s # requests get 20 s to finish, and then the log is flushed
  logging: *logging
  depends_on:
    keys: { condition: service_completed_successfully }
    catalog: { condition: service_completed_successfully }

x-redis: &redis
  image: redis:8.12
  restart: unless-stopped
  stop_grace_period: 30s
  logging: *logging
  healthcheck:
    test: [CMD-SHELL, "redis-cli ping | grep -q PONG"] # not while it loads its data
    interval: 2s
    start_period: 10m

x-node: &node
  <<: *redis
  profiles: [cluster]
  command: redis-server /etc/redis/redis.conf --include /etc/redis/cluster.conf --protected-mode no
  configs:
    - { source: redis, target: /etc/redis/redis.conf }
    - { source: redis-cluster, target: /etc/redis/cluster.conf }

services:
  keys:
    <<: *job
    command: make-keys
    environment: *keys
    volumes: [keys:/keys]

  catalog:
    <<: *job
    command: publish /data
    working_dir: /catalog
    environment: { <<: [*on-redis, *source] }
    volumes: [data:/data, *settings-mount, *catalog-mount]
    depends_on:
      redis: { condition: service_healthy }

  evenrank:
    <<: *replica
    ports: ["127.0.0.1:${EVENRANK_PORT:-8000}:8000"]

  redis:
    <<: *redis
    command: redis-server /etc/redis/redis.conf --protected-mode no
    configs: [{ source: redis, target: /etc/redis/redis.conf }]
    volumes: [redis:/data]
    networks: [store]

  # --profile replicas
  evenrank-2:
    <<: *replica
    profiles: [replicas]

  proxy:
    profiles: [replicas]
    image: caddy:2.11
    environment: { REPLICAS: "evenrank:8000 evenrank-2:8000" }
    configs: [{ source: proxy, target: /etc/caddy/Caddyfile }]
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped
    logging: *logging
    depends_on:
      evenrank: { condition: service_healthy }
      evenrank-2: { condition: service_healthy }

  # --profile cluster. Nodes find each other by address, so theirs are fixed.
  node-1:
    <<: *node
    volumes: [node-1:/data]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-10.213.6}.11" } }
  node-2:
    <<: *node
    volumes: [node-2:/data]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-10.213.6}.12" } }
  node-3:
    <<: *node
    volumes: [node-3:/data]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-10.213.6}.13" } }
  node-4:
    <<: *node
    volumes: [node-4:/data]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-10.213.6}.14" } }
  node-5:
    <<: *node
    volumes: [node-5:/data]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-10.213.6}.15" } }
  node-6:
    <<: *node
    volumes: [node-6:/data]
    networks: { cluster: { ipv4_address: "${CLUSTER_NET:-10.213.6}.16" } }

  form-cluster:
    profiles: [cluster]
    image: redis:8.12
    command: sh /form-cluster.sh node-1:6379 node-2:6379 node-3:6379 node-4:6379 node-5:6379 node-6:6379
    configs: [{ source: form-cluster, target: /form-cluster.sh }]
    networks: [cluster]
    depends_on:
      node-1: &healthy { condition: service_healthy }
      node-2: *healthy
      node-3: *healthy
      node-4: *healthy
      node-5: *healthy
      node-6: *healthy

  cluster-catalog:
    <<: *job
    profiles: [cluster]
    command: publish /data
    working_dir: /catalog
    environment: { <<: [*on-cluster, *source] }
    volumes: [cluster-data:/data, *settings-mount, *catalog-mount]
    networks: [cluster]
    depends_on:
      form-cluster: { condition: service_completed_successfully }

  evenrank-cluster:
    <<: *replica
    profiles: [cluster]
    environment: *on-cluster
    volumes: [cluster-data:/data, *keys-mount, *settings-mount, *catalog-mount]
    networks: [default, cluster]
    ports: ["127.0.0.1:8001:8000"]
    depends_on:
      keys: { condition: service_completed_successfully }
      cluster-catalog: { condition: service_completed_successfully }

  # --profile monitoring
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.17.0
    volumes: [./deploy/prometheus:/etc/prometheus:ro, prometheus:/prometheus, *keys-mount]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    logging: *logging
    depends_on:
      keys: { condition: service_completed_successfully }

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:13.4.1
    environment:
      # Anyone on this machine may look, and nobody can sign in with the image's default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/evenrank.json
    volumes: [./deploy/grafana:/etc/grafana/provisioning:ro]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    logging: *logging
    depends_on: [prometheus]

  # --profile traffic. Simulated shoppers get a service of their own, whose data is thrown away.
  evenrank-simulation:
    <<: *replica
    profiles: [traffic]
    command: evenrank serve --data /data --simulation
    ports: ["127.0.0.1:8002:8000"]
    restart: "no"

  traffic:
    <<: *job
    profiles: [traffic]
    build: { context: ., target: traffic }
    command: >-
      --headless --only-summary --host http://evenrank-simulation:8000
      --users ${TRAFFIC_USERS:-20} --spawn-rate 5 --run-time ${TRAFFIC_TIME:-30m}
    volumes: [*keys-mount]
    networks: [default]
    depends_on:
      evenrank-simulation: { condition: service_healthy }

# Redis has no password and no published port. Only evenrank shares a network with it.
networks:
  store: { internal: true }
  cluster:
    internal: true
    ipam:
      config:
        - subnet: ${CLUSTER_NET:-10.213.6}.0/24
          ip_range: ${CLUSTER_NET:-10.213.6}.128/25

configs:
  redis: { file: deploy/redis.conf }
  redis-cluster: { file: deploy/redis-cluster.conf }
  form-cluster: { file: deploy/form-cluster.sh }
  proxy: { file: deploy/Caddyfile }

volumes:
  keys:
  data:
  redis:
  no-catalog: # empty; mounted where CATALOG_DIR is not set
  prometheus:
  cluster-data:
  node-1:
  node-2:
  node-3:
  node-4:
  node-5:
  node-6:
