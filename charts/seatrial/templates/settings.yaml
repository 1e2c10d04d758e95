apiVersion: v1
kind: ConfigMap
metadata:
  name: seatrial-settings
  labels: {{- include "seatrial.labels" . | nindent 4 }}
data:
  settings.json: {{ include "seatrial.settings" . | quote }}
{{- if not .Values.signingKeySecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "seatrial.keySecret" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "seatrial.keySecret" . }}
  labels: {{- include "seatrial.labels" . | nindent 4 }}
data:
  key: {{ dig "data" "key" (randAlphaNum 48 | b64enc) $existing }}
{{- end }}
