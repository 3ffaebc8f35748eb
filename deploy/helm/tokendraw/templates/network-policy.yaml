{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokendraw.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokendraw.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would admit everyone, so it is left out. Probes come from the node, which
  # is always admitted.
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - ports:
        - port: 50051
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports:
        - port: 9464
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
