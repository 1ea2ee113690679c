{{- with include "nashduel.judgeFiles" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nashduel.judgesName" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "nashduel.labels" $ | nindent 4 }}
data: {{ toJson . }}
{{- end }}
