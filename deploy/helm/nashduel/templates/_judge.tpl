{{/* The settings of the model or the chat judge, as JSON. */}}
{{- define "nashduel.judge" -}}
{{- $model := .Values.model -}}
{{- $encoder := .Values.encoder -}}
{{- $judge := .Values.judge -}}
{{- if and $model.volume $judge.url -}}
  {{- fail "give model.volume or judge.url, not both" -}}
{{- else if and $judge.url (not $judge.model) -}}
  {{- fail "judge.url needs judge.model, the server's name for the model" -}}
{{- else if and $encoder.url (not $model.volume) -}}
  {{- fail "encoder.url is for a trained model; add model.volume" -}}
{{- end -}}
{{- range $name, $server := dict "judge" $judge "encoder" $encoder -}}
  {{- if and (or $server.model $server.existingSecret) (not $server.url) -}}
    {{- fail (printf "%s.model and %s.existingSecret are for a server; add %s.url" $name $name $name) -}}
  {{- else if and $server.url $.Values.networkPolicy.enabled (not $.Values.networkPolicy.egress) -}}
    {{- fail (printf "the network policy would block %s.url; allow it and DNS in networkPolicy.egress" $name) -}}
  {{- end -}}
{{- end -}}

{{- $env := dict -}}
{{- if $judge.url -}}
  {{- $env = dict "NASHDUEL_JUDGE_URL" $judge.url "NASHDUEL_JUDGE_MODEL" $judge.model -}}
{{- else if $model.volume -}}
  {{- $env = dict "NASHDUEL_MODEL" (printf "/models/%s" $model.path) "HF_HUB_OFFLINE" "1" -}}
  {{- if $encoder.url -}}
    {{- $env = merge $env (dict "NASHDUEL_ENCODER_URL" $encoder.url "NASHDUEL_ENCODER_MODEL" $encoder.model) -}}
  {{- else -}}
    {{- $_ := set $env "NASHDUEL_ENCODER_DIR" (printf "/models/%s" $encoder.path) -}}
  {{- end -}}
{{- end -}}
{{- toJson $env -}}
{{- end -}}
