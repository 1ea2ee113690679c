{{/* The container's environment. `env` in the values overrides all that the chart does not rely on. */}}
{{- define "nashduel.env" -}}
{{- $fixed := dict "NASHDUEL_HOST" "0.0.0.0" "NASHDUEL_PORT" 8000 "NASHDUEL_REQUEST_TIMEOUT" .Values.requestTimeout -}}
{{- if .Values.auth.enabled -}}
  {{- $_ := set $fixed "NASHDUEL_API_KEYS_FILE" "/etc/nashduel/api-keys" -}}
{{- else -}}
  {{- $_ := set $fixed "NASHDUEL_ALLOW_UNAUTHENTICATED" true -}}
{{- end -}}
{{- $_ := merge $fixed (include "nashduel.judge" . | fromJson) -}}
{{- range $name, $_ := $fixed -}}
  {{- if hasKey $.Values.env $name -}}
    {{- fail (printf "env.%s is set by the chart; use service.port, requestTimeout, auth, model, encoder, judge or judges" $name) -}}
  {{- end -}}
{{- end -}}

{{- /* The cache must be private, and the root of an emptyDir is not. */ -}}
{{- /* A new pod takes traffic only once it has the common kernels. */ -}}
{{- $defaults := dict "NASHDUEL_CACHE_DIR" "/tmp/nashduel" "NASHDUEL_WARM_RESPONSES" 16 -}}
{{- range $name, $value := mergeOverwrite $defaults .Values.env $fixed }}
- name: {{ $name }}
  {{- /* Helm reads numbers as floats, and would print a large one with an exponent. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}

{{- $servers := dict "NASHDUEL_JUDGE_API_KEY" .Values.judge "NASHDUEL_ENCODER_API_KEY" .Values.encoder }}
{{- range $index, $member := .Values.judges }}
{{- $_ := set $servers (include "nashduel.panelKey" $index) $member }}
{{- end }}
{{- range $name, $server := $servers }}
{{- with $server.existingSecret }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef:
      name: {{ quote . }}
      key: {{ $server.secretKey | default "api-key" | quote }}
{{- end }}
{{- end }}

{{- /* XLA, OpenBLAS, Arrow and Polars would each start a thread for every core of the node. */ -}}
{{- range list "PJRT_NPROC" "OMP_NUM_THREADS" "POLARS_MAX_THREADS" }}
{{- if not (hasKey $.Values.env .) }}
- name: {{ . }}
  valueFrom:
    resourceFieldRef:
      resource: {{ hasKey ($.Values.resources.limits | default dict) "cpu" | ternary "limits.cpu" "requests.cpu" }}
      divisor: "1"
{{- end }}
{{- end }}
{{- end -}}
