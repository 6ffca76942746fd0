{{/* Takes (list $ component data). */}}
{{- define "berth.secret" }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (initial .) | nindent 2 }}
data: {{- last . | toYaml | nindent 2 }}
{{- end }}

{{/* The data that a Secret of the release already has. Takes (list $ component). */}}
{{- define "berth.stored" -}}
{{- $ := first . -}}
{{ (lookup "v1" "Secret" $.Release.Namespace (print (include "berth.name" $) "-" (last .))).data | default dict | toJson }}
{{- end }}

{{/*
A Secret's data: an authority of its own and a certificate from it. Takes (list $ component names).
Both are kept across upgrades. Other names get a new certificate from the same authority.
*/}}
{{- define "berth.certificates" -}}
{{- $data := include "berth.stored" (initial .) | fromJson }}
{{- $subject := print (include "berth.name" (first .)) "-" (index . 1) }}
{{- $names := concat (last .) (list "localhost" "127.0.0.1") | uniq }}
{{- if not (hasKey $data "ca.key") }}
  {{- $ca := genCA (print $subject "-ca") 3650 }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "ca.key" (b64enc $ca.Key) }}
{{- end }}
{{- if ne (get $data "names" | b64dec) (join " " $names) }}
  {{- $addresses := list }}{{ $hosts := list }}
  {{- range $names }}
    {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $hosts = append $hosts . }}{{ end }}
  {{- end }}
  {{- $signed := genSignedCert $subject $addresses $hosts 3650 (buildCustomCert (get $data "ca.crt") (get $data "ca.key")) }}
  {{- $data = merge (dict "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) "names" (join " " $names | b64enc)) $data }}
{{- end }}
{{- toJson $data }}
{{- end }}

{{/* A volume with only some keys of a Secret. Takes (list volume secret keys). */}}
{{- define "berth.volume" -}}
- name: {{ first . }}
  secret:
    secretName: {{ index . 1 }}
    items:
      {{- range last . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}

{{/* Like berth.certificates, with one for the server's callers too. */}}
{{- define "berth.mutual" -}}
{{- $data := include "berth.certificates" . | fromJson }}
{{- if not (hasKey $data "client.key") }}
  {{- $signed := genSignedCert "berth-caller" list list 3650 (buildCustomCert (get $data "ca.crt") (get $data "ca.key")) }}
  {{- $_ := merge $data (dict "client.crt" (b64enc $signed.Cert) "client.key" (b64enc $signed.Key)) }}
{{- end }}
{{- toJson $data }}
{{- end }}

{{/* Takes (list $ component names). */}}
{{- define "berth.mutualSecret" }}
{{- include "berth.secret" (append (initial .) (include "berth.mutual" . | fromJson)) }}
{{- end }}

{{- define "berth.tlsFlags" -}}
--tls-cert=/etc/berth/tls/tls.crt --tls-key=/etc/berth/tls/tls.key --client-ca=/etc/berth/tls/ca.crt
{{- end }}
