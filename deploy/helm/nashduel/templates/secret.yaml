{{- if and .Values.auth.keys (or .Values.auth.existingSecret (not .Values.auth.enabled)) }}
{{- fail "auth.keys would be ignored; unset it, or auth.existingSecret and auth.enabled" }}
{{- end }}
{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $given := join "\n" .Values.auth.keys | b64enc }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "nashduel.name" .) }}
{{- $kept := dig "data" .Values.auth.secretKey "" $installed }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "nashduel.metadata" . | nindent 2 }}
type: Opaque
data:
  {{ .Values.auth.secretKey | quote }}: {{ coalesce $given $kept (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
