# A server, and a trainer that pushes to it as it learns. See docs/deploy.md.
services:
  server:
    build:
      context: .
      target: server
    environment:
      ACTLINE_ADMIN_TOKEN: ${ACTLINE_ADMIN_TOKEN:?set it in .env to a long random string}
      ACTLINE_ROBOT_TOKEN: ${ACTLINE_ROBOT_TOKEN:?set it in .env to another long random string}
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - store:/data
    restart: unless-stopped

  trainer:
    build:
      context: .
      target: trainer
    command: >-
      train Pendulum-v1 --algo td3 --steps 15000 --out /data/pendulum --resume-or-start
      --push http://server:8000
    environment:
      ACTLINE_ADMIN_TOKEN: ${ACTLINE_ADMIN_TOKEN:?}
    volumes:
      - runs:/data
    depends_on:
      server:
        condition: service_healthy

volumes:
  store:
  runs:
