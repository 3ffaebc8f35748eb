# The fastest sidecar: tokendraw shares the decoder's GPU, so that logits stay there (CUDA IPC).
# The device plugin gives each container a GPU of its own; one DRA claim gives both the same one.
# Needs Kubernetes 1.34 and NVIDIA's DRA driver; set the two images first.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: decoder-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
---
apiVersion: v1
kind: Pod
metadata:
  name: decoder-gpu-sampler
spec:
  automountServiceAccountToken: false
  nodeSelector: {kubernetes.io/arch: amd64}
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: decoder-gpu}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # CUDA IPC is only dependable between processes of one user that see the same process ids and
  # the same /dev/shm.
  shareProcessNamespace: true
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    - name: tokendraw
      image: tokendraw:0.2.0
      # Makes it a sidecar: ready before the decoder starts, and stopped after the decoder ends.
      restartPolicy: Always
      args:
        - --backend=cuda
        - --listen=127.0.0.1:50051
        - --probe_listen=0.0.0.0:50052
        - --metrics_listen=0.0.0.0:9464
        - --shared_socket=/run/tokendraw/lease.sock
        # The memory limit follows from these four and --workers: see docs/operations.md.
        - --max_shared_bytes=268435456
        - --max_pending_bytes=268435456
        - --max_request_bytes=134217728
        - --max_reply_bytes=67108864
        # Each worker takes GPU memory from the decoder.
        - --workers=1
        - --log_format=json
      ports:
        - {name: metrics, containerPort: 9464}
      startupProbe:
        grpc: {port: 50052}
        periodSeconds: 1
        failureThreshold: 180
      readinessProbe:
        grpc: {port: 50052}
        periodSeconds: 2
        timeoutSeconds: 2
      livenessProbe:
        grpc: {port: 50052, service: liveness}
        timeoutSeconds: 5
      resources:
        claims:
          - name: gpu
        requests: {cpu: "1", memory: 3Gi}
        limits: {memory: 3Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: sockets, mountPath: /run/tokendraw}
        - {name: shm, mountPath: /dev/shm}
  containers:
    - name: decoder
      image: your-decoder
      # For your decoder to pass to its client, with cuda_ipc=True.
      env:
        - {name: TOKENDRAW_ADDRESS, value: "127.0.0.1:50051"}
        - {name: TOKENDRAW_SHARED_SOCKET, value: /run/tokendraw/lease.sock}
      resources:
        claims:
          - name: gpu
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: sockets, mountPath: /run/tokendraw}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: sockets
      emptyDir: {medium: Memory, sizeLimit: 1Mi}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: 1Gi}
