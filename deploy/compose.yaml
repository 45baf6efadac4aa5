# A scheduler and its workers on one machine. See docs/deploy.md.
name: canopyscale

x-member: &member
  image: canopyscale
  pull_policy: never  # it is built from this project; no registry has it
  # The owner of the key and of the study's folder.
  user: ${STUDY_USER:?Set STUDY_USER to your user and group ids, such as 1000:1000}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    DASK_CONFIG: /opt/canopyscale/deploy/dask.yaml
    # Passed on when they are set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
  volumes:
    - type: bind
      source: ./tls
      target: /run/tls
      read_only: true
    - type: bind
      source: ${STUDY_FOLDER:?Set STUDY_FOLDER to the full path of the folder with study.toml}
      target: /study

services:
  scheduler:
    <<: *member
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped

  worker:
    <<: *member
    command: >-
      dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 2GB
      --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
    depends_on: [scheduler]
    mem_limit: 2304m  # the worker and the nanny that restarts it
    deploy:
      replicas: ${WORKERS:-2}

  study:
    <<: *member
    command: canopyscale run study.toml --scheduler tls://scheduler:8786
    depends_on: [worker]
    profiles: [study]  # started by `docker compose run study`, not by `up`
