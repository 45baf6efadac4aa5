# Dask's settings for every container of a cluster. The image holds a copy.
distributed:
  comm:
    # The certificate signs itself, so only holders of its key are let in.
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /run/tls/certificate.pem
      scheduler: &identity
        cert: /run/tls/certificate.pem
        key: /run/tls/key.pem
      worker: *identity
      client: *identity
  # Dask's HTTP routes ask for no certificate, so there are none.
  scheduler:
    http:
      routes: []
    allowed-failures: 10  # a task is not at fault when its machine is taken away
  worker:
    profile:
      enabled: false  # nothing shows it, and it logs errors while numba compiles
    http:
      routes: []
