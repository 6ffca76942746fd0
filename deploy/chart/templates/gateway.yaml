{{- $name := include "berth.name" . }}
{{- $gateway := .Values.gateway }}
{{- $args := list "serve" "gateway" (print "--http=" .Values.bindAddress ":8080") }}
{{- $ports := dict "http" 8080 }}
{{- $tls := dict }}
{{- if $gateway.insecureHttp }}
  {{- $args = append $args "--insecure-http" }}
{{- else }}
  {{- $args = concat $args (include "berth.tlsFlags" . | splitList " ") }}
  {{- $_ := set $tls "tls" ($gateway.tlsSecret | default (print $name "-gateway-tls")) }}
{{- end }}
{{- if include "berth.webhook" . }}
  {{- $args = concat $args (list (print "--webhook=" .Values.bindAddress ":8443") "--webhook-cert=/etc/berth/webhook/tls.crt" "--webhook-key=/etc/berth/webhook/tls.key") }}
  {{- $_ := set $ports "webhook" 8443 }}
  {{- $_ := set $tls "webhook" (print $name "-webhook-tls") }}
{{- end }}
{{- include "berth.service" (dict "root" . "role" "gateway" "args" $args "ports" $ports "tls" $tls "scheme" ($gateway.insecureHttp | ternary "HTTP" "HTTPS")) }}
{{- include "berth.exposed" (list . "gateway" "gateway" (dict "http" 8080) $gateway.service) }}

{{- if and .Values.generateSecrets (not $gateway.insecureHttp) (not $gateway.tlsSecret) }}
{{- $host := include "berth.host" (list . "gateway") }}
{{- $names := concat (list $host (trimSuffix ".svc" $host) (print $host "." .Values.clusterDomain)) $gateway.extraNames }}
{{- include "berth.mutualSecret" (list . "gateway-tls" $names) }}
{{- end }}
