{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "tokendraw.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "tokendraw.name" . }}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric:
          name: tokendraw_worker_load
        target:
          type: AverageValue
          averageValue: {{ mul .Values.autoscaling.workerLoadPercent 10 }}m
    {{- with .Values.autoscaling.cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ int . }}
    {{- end }}
  # A new replica gets its share only as connections age, so wait for that before adding more.
  behavior:
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 120}
{{- end }}
