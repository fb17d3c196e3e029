# One replica on SQLite. Needs Kubernetes 1.30 or later, your image in place of `dvgate:0.1.0`, and:
#   kubectl create secret generic dvgate --from-file=app1 --from-file=app2 --from-file=caller
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dvgate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dvgate
data:
  dvgate.toml: |
    listen = "0.0.0.0:8080"
    admin_listen = "0.0.0.0:9090"
    store = "/var/lib/dvgate/dvgate.db"

    [[pool]]
    name = "crm"
    url = "https://contoso.crm.dynamics.com"
    tenant_id = "aaaabbbb-0000-cccc-1111-dddd2222eeee"

    [[pool.credential]]
    name = "app1"
    client_id = "00001111-aaaa-2222-bbbb-3333cccc4444"
    client_secret = { file = "secrets/app1" }

    [[pool.credential]]
    name = "app2"
    client_id = "11112222-bbbb-3333-cccc-4444dddd5555"
    client_secret = { file = "secrets/app2" }

    [[caller]]
    name = "integration"
    key = { file = "secrets/caller" }
---
# A disk. SQLite's locks do not hold on a file share.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dvgate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 16Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dvgate
spec:
  # Two processes cannot share the file, and each would spend every user's whole budget.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: dvgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dvgate
        # Where Entra's workload identity is installed, this sets AZURE_FEDERATED_TOKEN_FILE.
        azure.workload.identity/use: "true"
    spec:
      serviceAccountName: dvgate
      # Longer than the preStop pause plus drain_timeout.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each start would open the store's file to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: dvgate
          image: dvgate:0.1.0
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the listener at once, so first let the Service stop routing here.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # Without subPath, so that an edit or a rotated secret arrives and reloads.
            - { name: config, mountPath: /etc/dvgate, readOnly: true }
            - { name: jobs, mountPath: /var/lib/dvgate }
            - { name: spill, mountPath: /tmp }
      volumes:
        - name: config
          projected:
            sources:
              - configMap:
                  name: dvgate
              - secret:
                  name: dvgate
                  items:
                    - { key: app1, path: secrets/app1 }
                    - { key: app2, path: secrets/app2 }
                    - { key: caller, path: secrets/caller }
        - name: jobs
          persistentVolumeClaim:
            claimName: dvgate
        # Large request bodies spill here, so it is disk and not memory.
        - name: spill
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: dvgate
spec:
  selector:
    app.kubernetes.io/name: dvgate
  ports:
    - { name: http, port: 80, targetPort: http }
---
# The admin port has no authentication, so only the monitoring namespace reaches it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dvgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: dvgate
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
    - ports:
        - port: 9090
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
