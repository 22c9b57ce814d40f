# A leader and a helper on one machine. docs/operations.md says how to use this file.
# An operator who runs both is trusted, so in production another organisation runs the helper.

name: fednews

x-service: &service
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Holds the network that the other two share, so that either can restart by itself.
  # The leader then reaches the helper on loopback, where no other container can.
  network:
    <<: *service
    build: {context: ., target: helper}
    entrypoint: [sleep, infinity]
    healthcheck: {disable: true}
    ports:  # without TLS, so only for this machine and a proxy on it
      - 127.0.0.1:8470:8470
      - 127.0.0.1:8480:8480

  helper:
    <<: *service
    build: {context: ., target: helper}
    network_mode: service:network
    environment:
      FEDNEWS_HELPER_LISTEN: 127.0.0.1:8490
    volumes:
      - helper:/data

  leader:
    <<: *service
    build: {context: ., target: leader}
    network_mode: service:network
    stop_grace_period: 30s  # running cohorts get 20 seconds to finish
    env_file:
      - {path: .env, required: false}
    environment:
      FEDNEWS_HELPER: ${FEDNEWS_HELPER:-http://127.0.0.1:8490}
      FEDNEWS_BEHIND_PROXY: "true"
    volumes:
      - leader:/data
      - ./config:/config:ro

volumes:
  helper:
  leader:
