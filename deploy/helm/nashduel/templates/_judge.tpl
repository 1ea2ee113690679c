{{/* Refuses settings of judges that do not go together. The service checks templates and extra fields. */}}
{{- define "nashduel.checkJudges" -}}
{{- $model := .Values.model -}}
{{- $encoder := .Values.encoder -}}
{{- $judge := .Values.judge -}}
{{- $panel := .Values.judges -}}
{{- if and $model.volume $judge.url -}}
  {{- fail "give model.volume or judge.url, not both" -}}
{{- else if and $panel $judge.url -}}
  {{- fail "give judges or judge.url, not both; add that judge to the list" -}}
{{- else if and $encoder.url (not $model.volume) -}}
  {{- fail "encoder.url is for a trained model; add model.volume" -}}
{{- end -}}

{{- $servers := dict "judge" $judge "encoder" $encoder -}}
{{- $names := list -}}
{{- $trained := false -}}
{{- range $index, $member := $panel -}}
  {{- $place := printf "judges[%d]" $index -}}
  {{- if has $member.name $names -}}
    {{- fail (printf "%s.name is %q, and so is another judge's" $place $member.name) -}}
  {{- else if eq (empty $member.url) (empty $member.path) -}}
    {{- fail (printf "%s needs a url, or else the path of a trained model in model.volume" $place) -}}
  {{- else if and $member.path (not $model.volume) -}}
    {{- fail (printf "%s.path is a folder in model.volume; add that volume" $place) -}}
  {{- end -}}
  {{- if and $member.votes (eq ($member.api | default "chat") "chat") -}}
    {{- fail (printf "%s.votes is only for a reward model; remove it, or set its api" $place) -}}
  {{- end -}}
  {{- $names = append $names $member.name -}}
  {{- $trained = or $trained $member.path -}}
  {{- $_ := set $servers $place (omit $member "name" "weight" "votes") -}}
{{- end -}}
{{- if and $panel $model.volume (not $trained) -}}
  {{- fail "the panel would not use model.volume; add a judge with the model's `path`" -}}
{{- end -}}

{{- range $place, $server := $servers -}}
  {{- $api := $server.api | default "chat" -}}
  {{- if not $server.url -}}
    {{- range $field, $value := omit $server "path" "secretKey" -}}
      {{- if $value -}}
        {{- fail (printf "%s.%s is for a server; add %s.url" $place $field $place) -}}
      {{- end -}}
    {{- end -}}
  {{- else if not (regexMatch "^https?://[^/@?]+(/[^?]*)?([?]api-version=[^&]*)?$" $server.url) -}}
    {{- fail (printf "%s.url must hold no password, and no query but api-version; put a key in %s.existingSecret" $place $place) -}}
  {{- else if and (ne $api "chat") (ne ($server.mode | default "auto") "auto") -}}
    {{- fail (printf "%s.mode is for a chat judge; a reward model gives scores" $place) -}}
  {{- else if and (eq $api "rerank") $server.template -}}
    {{- fail (printf "a rerank server formats its input itself; remove %s.template" $place) -}}
  {{- else if and (ne $place "encoder") (eq $api "chat") (not $server.model) -}}
    {{- fail (printf "%s.url needs %s.model, the server's name for the model" $place $place) -}}
  {{- else if and $.Values.networkPolicy.enabled (not $.Values.networkPolicy.egress) -}}
    {{- fail (printf "the network policy would block %s.url; allow it and DNS in networkPolicy.egress" $place) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* One server's settings under the service's names, as JSON. Its key and template are not among them. */}}
{{- define "nashduel.serverSettings" -}}
{{- $settings := dict -}}
{{- range $field, $value := pick . "url" "model" "api" "mode" "concurrency" "timeout" "retries" -}}
  {{- if or $value (kindIs "float64" $value) (kindIs "int64" $value) -}}
    {{- $_ := set $settings $field $value -}}
  {{- end -}}
{{- end -}}
{{- with .extraBody -}}
  {{- $_ := set $settings "extra_body" (toJson .) -}}
{{- end -}}
{{- toJson $settings -}}
{{- end -}}

{{/* The variables that choose the judge, as JSON. */}}
{{- define "nashduel.judge" -}}
{{- include "nashduel.checkJudges" . -}}
{{- $env := dict -}}
{{- if .Values.judges -}}
  {{- $_ := set $env "NASHDUEL_JUDGES" "/etc/nashduel-judges/judges.toml" -}}
{{- else if .Values.judge.url -}}
  {{- range $field, $value := include "nashduel.serverSettings" .Values.judge | fromJson -}}
    {{- $_ := set $env (print "NASHDUEL_JUDGE_" (upper $field)) $value -}}
  {{- end -}}
  {{- if .Values.judge.template -}}
    {{- $_ := set $env "NASHDUEL_JUDGE_TEMPLATE" "/etc/nashduel-judges/template.txt" -}}
  {{- end -}}
{{- else if .Values.model.volume -}}
  {{- $_ := set $env "NASHDUEL_MODEL" (printf "/models/%s" .Values.model.path) -}}
{{- end -}}
{{- if .Values.model.volume -}}
  {{- $encoder := .Values.encoder -}}
  {{- $_ := set $env "HF_HUB_OFFLINE" "1" -}}
  {{- if $encoder.url -}}
    {{- $env = merge $env (dict "NASHDUEL_ENCODER_URL" $encoder.url "NASHDUEL_ENCODER_MODEL" $encoder.model) -}}
  {{- else -}}
    {{- $_ := set $env "NASHDUEL_ENCODER_DIR" (printf "/models/%s" $encoder.path) -}}
  {{- end -}}
{{- end -}}
{{- toJson $env -}}
{{- end -}}

{{/* The variable that holds the key of the panel's judge at this index. */}}
{{- define "nashduel.panelKey" -}}
PANEL_API_KEY_{{ . }}
{{- end -}}

{{/* The panel's file and the judges' templates by name, as JSON. No key is in them. */}}
{{- define "nashduel.judgeFiles" -}}
{{- $files := dict -}}
{{- with .Values.judge.template -}}
  {{- $_ := set $files "template.txt" . -}}
{{- end -}}
{{- $tables := list -}}
{{- range $index, $member := .Values.judges -}}
  {{- $table := merge (pick $member "name" "weight" "votes") (include "nashduel.serverSettings" $member | fromJson) -}}
  {{- /* Helm reads every number as a float, which TOML would keep. */ -}}
  {{- range $field, $value := pick $table "concurrency" "retries" -}}
    {{- $_ := set $table $field (int $value) -}}
  {{- end -}}
  {{- with $member.path -}}
    {{- $_ := set $table "folder" (printf "/models/%s" .) -}}
  {{- end -}}
  {{- if $member.existingSecret -}}
    {{- $_ := set $table "api_key_env" (include "nashduel.panelKey" $index) -}}
  {{- end -}}
  {{- with $member.template -}}
    {{- $name := printf "template-%d.txt" $index -}}
    {{- $_ := set $files $name . -}}
    {{- $_ := set $table "template" $name -}}
  {{- end -}}
  {{- $tables = append $tables $table -}}
{{- end -}}
{{- with $tables -}}
  {{- $_ := set $files "judges.toml" (toToml (dict "judge" .)) -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}
