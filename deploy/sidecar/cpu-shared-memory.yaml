# A decoder with tokendraw beside it on the CPU backend. Logits pass through shared memory that the
# sidecar hands out over a Unix socket. Beyond one row a step, gpu-dra.yaml is faster.
# Needs Kubernetes 1.29; set the two images first.
apiVersion: v1
kind: Pod
metadata:
  name: decoder-cpu-sampler
spec:
  automountServiceAccountToken: false
  nodeSelector: {kubernetes.io/arch: amd64}
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    - name: tokendraw
      image: tokendraw:0.2.0
      # Makes it a sidecar: ready before the decoder starts, and stopped after the decoder ends.
      restartPolicy: Always
      args:
        - --backend=cpu
        - --listen=127.0.0.1:50051
        - --probe_listen=0.0.0.0:50052
        - --metrics_listen=0.0.0.0:9464
        - --shared_socket=/run/tokendraw/lease.sock
        # The decoder's runAsUser.
        - --shared_uids=1000
        # The memory limit follows from these four and --workers: see docs/operations.md.
        - --max_shared_bytes=268435456
        - --max_pending_bytes=268435456
        - --max_request_bytes=134217728
        - --max_reply_bytes=67108864
        # The default is one for each of the node's cores.
        - --workers=2
        - --log_format=json
      ports:
        - {name: metrics, containerPort: 9464}
      startupProbe:
        grpc: {port: 50052}
        periodSeconds: 1
        failureThreshold: 60
      readinessProbe:
        grpc: {port: 50052}
        periodSeconds: 2
        timeoutSeconds: 2
      livenessProbe:
        grpc: {port: 50052, service: liveness}
        timeoutSeconds: 5
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {memory: 2Gi}
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: sockets, mountPath: /run/tokendraw}
  containers:
    - name: decoder
      image: your-decoder
      # For your decoder to pass to its client.
      env:
        - {name: TOKENDRAW_ADDRESS, value: "127.0.0.1:50051"}
        - {name: TOKENDRAW_SHARED_SOCKET, value: /run/tokendraw/lease.sock}
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: sockets, mountPath: /run/tokendraw}
  volumes:
    # Holds only the socket: the buffers are memfds, and need no /dev/shm.
    - name: sockets
      emptyDir: {medium: Memory, sizeLimit: 1Mi}
