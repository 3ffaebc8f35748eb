{{- with .Values.prometheusRule.file }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokendraw.metadata" $ | nindent 2 }}
    {{- with $.Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- required "prometheusRule.file holds no rule groups; pass it with --set-file" (fromYaml .).groups | toYaml | nindent 4 }}
{{- end }}
