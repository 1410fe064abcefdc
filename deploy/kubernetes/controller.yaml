# Headless, so that the name leads to every port of the pod: the API's, and those of balancers that run in it.
apiVersion: v1
kind: Service
metadata:
  name: warmfleet
  namespace: warmfleet
spec:
  clusterIP: None
  # Those balancers serve on while the controller restarts or waits for its database.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: warmfleet
  ports:
    - name: api
      port: 7400
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: warmfleet
  namespace: warmfleet
spec:
  replicas: 1
  serviceName: warmfleet
  selector:
    matchLabels:
      app.kubernetes.io/name: warmfleet
  template:
    metadata:
      labels:
        app.kubernetes.io/name: warmfleet
    spec:
      serviceAccountName: warmfleet
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 50000
        runAsGroup: 50000
        fsGroup: 50000
        # Otherwise every mount would make the private files readable by the group again.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: warmfleet
          command: [warmfleet, controller, run, --wait-for-lock]
          env:
            - {name: WARMFLEET_HOME, value: /var/lib/warmfleet/state}
            - {name: WARMFLEET_LISTEN, value: "0.0.0.0:7400"}
            - {name: WARMFLEET_ADVERTISE_URL, value: "http://warmfleet.warmfleet.svc:7400"}
            - {name: WARMFLEET_ENDPOINT_HOST, value: warmfleet.warmfleet.svc}
            - {name: WARMFLEET_ENDPOINT_LISTEN_HOST, value: 0.0.0.0}
            - {name: WARMFLEET_DEFAULT_BACKEND, value: kubernetes}
            # A local replica would run in this pod, beside the key and the service account.
            - {name: WARMFLEET_ALLOWED_BACKENDS, value: kubernetes}
            - {name: WARMFLEET_KUBERNETES_NAMESPACE, value: warmfleet-replicas}
            - {name: WARMFLEET_KUBERNETES_BALANCER_REPLICAS, value: "2"}
            # The kustomization replaces this with the controller's own image.
            - {name: WARMFLEET_KUBERNETES_BALANCER_IMAGE, value: warmfleet}
          # WARMFLEET_TOKEN, WARMFLEET_SECRET_KEY and, for PostgreSQL, WARMFLEET_DATABASE_URL.
          envFrom:
            - secretRef:
                name: warmfleet
          ports:
            - {name: api, containerPort: 7400}
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          # Slow to give up, since a new container also ends the balancers that run in this pod.
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 15
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/warmfleet}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
