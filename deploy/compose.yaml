# PostgreSQL, two replicas and a worker on one machine. See docs/deploy.md.
name: dagwire

x-dagwire: &dagwire
  build: ..
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *dagwire
  # Without TLS, so the ports are published on loopback only.
  command: [serve, --plaintext, "--delegate=shell,script,file", --grace=20]
  stop_grace_period: 35s
  # A replica keeps to half of this. Without it, each would count on half of the machine.
  mem_limit: 2g
  environment:
    DAGWIRE_STORE: postgresql://dagwire@postgres/dagwire
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    DAGWIRE_TOKEN: ${DAGWIRE_TOKEN:?set it in deploy/.env}
  depends_on:
    postgres: {condition: service_healthy}
  networks:
    database: {}
    work: {aliases: [dagwire]}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagwire
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    healthcheck:
      # Over TCP: while it sets up the database, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dagwire]
      interval: 2s
      retries: 30
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]

  server-1:
    <<: *server
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:51051:51051"]

  server-2:
    <<: *server
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:51052:51051"]

  worker:
    <<: *dagwire
    # Its token is made by a running server, so it is started afterwards.
    profiles: [workers]
    command:
      - worker
      - --server=dagwire:50051
      - --plaintext
      - --serve=shell,script,file
      - --allow-shell
      - --capacity=8
      - --grace=60
    stop_grace_period: 75s
    environment:
      DAGWIRE_TOKEN: ${WORKER_TOKEN:-}
    depends_on:
      server-1: {condition: service_healthy}
      server-2: {condition: service_healthy}
    mem_limit: 2g
    pids_limit: 1024
    volumes: ["workspace:/workspace"]
    networks: [work]

networks:
  database: {internal: true}
  work: {}

volumes:
  database: {}
  workspace: {}
