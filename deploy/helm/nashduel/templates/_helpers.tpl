{{- define "nashduel.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "nashduel.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "nashduel.labels" -}}
{{ include "nashduel.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* It ends with the labels, so that a template can add its own. */}}
{{- define "nashduel.metadata" -}}
name: {{ include "nashduel.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nashduel.labels" . | nindent 2 }}
{{- end -}}

{{- define "nashduel.secretName" -}}
{{- .Values.auth.existingSecret | default (include "nashduel.name" .) -}}
{{- end -}}

{{- define "nashduel.judgesName" -}}
{{- printf "%s-judges" (include "nashduel.name" .) -}}
{{- end -}}
