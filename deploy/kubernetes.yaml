# A cluster under the Dask Kubernetes operator, and a job that runs a study. See docs/deploy.md.
# One List, so that its items can share YAML anchors.
apiVersion: v1
kind: List
items:
  - apiVersion: kubernetes.dask.org/v1
    kind: DaskCluster
    metadata:
      name: canopyscale
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000  # lets that user read the key
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - &tls-volume
              name: tls
              secret: {secretName: canopyscale-tls, defaultMode: 288}  # octal 440
          containers:
            - name: scheduler
              image: &image registry.example.org/canopyscale:latest  # replace with your own
              args: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              env: &environment
                - {name: DASK_CONFIG, value: /opt/canopyscale/deploy/dask.yaml}
              securityContext: &confined
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - &tls-mount {name: tls, mountPath: /run/tls, readOnly: true}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: canopyscale
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 1
        spec: &worker
          automountServiceAccountToken: false
          securityContext: *unprivileged
          volumes: [*tls-volume]
          containers:
            - name: worker
              image: *image
              args:
                - dask
                - worker
                - tls://canopyscale-scheduler:8786
                - --nthreads=1
                - --memory-limit=2GB
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env: *environment
              envFrom: &storage
                - secretRef: {name: canopyscale-storage, optional: true}
              securityContext: *confined
              volumeMounts: [*tls-mount]
              resources:
                requests: {cpu: "1", memory: 2304Mi}  # the worker and the nanny that restarts it
                limits: {memory: 2304Mi}

  # The operator's DaskAutoscaler cannot show a certificate: it needs a scheduler that takes orders
  # over plain HTTP or TCP. So Kubernetes scales these further workers, by how busy they are.
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: canopyscale-workers
    spec:
      selector:
        matchLabels: &scaled {app.kubernetes.io/name: canopyscale-workers}
      template:
        metadata:
          labels: *scaled
        spec: *worker

  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata:
      name: canopyscale-workers
    spec:
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: canopyscale-workers}
      minReplicas: 1
      maxReplicas: 100
      metrics:
        - type: Resource
          resource:
            name: cpu
            # Low, because a busy worker also waits for storage.
            target: {type: Utilization, averageUtilization: 40}

  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: canopyscale-study
    spec:
      backoffLimit: 10  # each attempt resumes the last
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: *unprivileged
          volumes:
            - *tls-volume
            - name: study
              configMap: {name: canopyscale-study}
          containers:
            - name: study
              image: *image
              args: [canopyscale, run, study.toml, "--scheduler=tls://canopyscale-scheduler:8786"]
              env: *environment
              envFrom: *storage
              securityContext: *confined
              volumeMounts:
                - *tls-mount
                - {name: study, mountPath: /study, readOnly: true}
              resources:
                requests: {cpu: "1", memory: 4Gi}
