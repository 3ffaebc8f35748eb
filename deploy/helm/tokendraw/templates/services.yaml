# One address for all replicas. A connection stays with the replica it first reached.
apiVersion: v1
kind: Service
metadata:
  {{- include "tokendraw.metadata" . | nindent 2 }}
    app.kubernetes.io/component: virtual-ip
spec:
  selector:
    {{- include "tokendraw.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
---
# Resolves to every ready replica, so that gRPC clients balance calls themselves.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tokendraw.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tokendraw.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector:
    {{- include "tokendraw.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
