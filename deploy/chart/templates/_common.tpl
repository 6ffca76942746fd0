{{/* Short enough for every suffix, and for a StatefulSet's revision label. */}}
{{- define "berth.name" -}}
{{ contains "berth" .Release.Name | ternary .Release.Name (print .Release.Name "-berth") | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* The following take (list $ component). */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "berth.clusterMetadata" -}}
{{- $ := first . -}}
name: {{ include "berth.name" $ }}-{{ last . }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "berth.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "berth.clusterMetadata" . }}
{{- end }}

{{- define "berth.host" -}}
{{ include "berth.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "berth.settings" -}}
{{- $values := (first .).Values -}}
{{ mergeOverwrite (dict "env" dict "podAnnotations" dict) (deepCopy $values.defaults) (get $values (last .) | default dict) | toJson }}
{{- end }}

{{- define "berth.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end }}

{{- define "berth.budget" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
{{- end }}

{{/* What all pods share. Takes (list $ component settings). */}}
{{- define "berth.pod" -}}
{{- $ := first . }}{{ $own := initial . }}{{ $settings := last . -}}
serviceAccountName: {{ include "berth.name" $ }}-{{ last $own }}
{{- /* A Service's link variables would begin with BERTH_, like flags. */}}
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
securityContext: {{ merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) ($settings.securityContext | default dict) | toJson }}
{{- range $key, $value := pick $settings "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "berth.selector" $own | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "berth.confined" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "berth.image" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "berth.webhook" -}}
{{ if or .Values.enforcement.enabled .Values.webhook.validateQueues }}true{{ end }}
{{- end }}

{{/* A Service. Takes (list $ name component ports more), where `more` holds annotations and fields of the spec. */}}
{{- define "berth.exposed" }}
{{- $ := first . }}{{ $more := last . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" (list $ (index . 1)) | nindent 2 }}
  annotations: {{ $more.annotations | default dict | toJson }}
spec:
  {{- with omit $more "annotations" }}{{ toYaml . | nindent 2 }}{{ end }}
  selector: {{- include "berth.selector" (list $ (index . 2)) | nindent 4 }}
  ports:
    {{- range $name, $number := index . 3 }}
    - {name: {{ $name }}, port: {{ $number }}, targetPort: {{ $name }}}
    {{- end }}
{{- end }}
