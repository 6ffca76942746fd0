{{- if not .Values.nats.external.urls }}
{{- $name := include "berth.name" . }}
{{- $own := list . "nats" }}
{{- $nats := .Values.nats }}
{{- $settings := include "berth.settings" $own | fromJson }}
{{- $users := include "berth.users" . | fromJson }}
{{- $config := include "berth.natsConfig" . }}
{{- $ports := $nats.leaves | empty | ternary (dict "client" 4222) (dict "client" 4222 "leaf" 7422) }}

{{- if .Values.generateSecrets }}
{{- $host := include "berth.host" $own }}
{{- $names := list $host (print $host "." .Values.clusterDomain) (print "*." (include "berth.host" (list . "nats-peers"))) }}
{{- $tls := include "berth.certificates" (list . "nats-tls" (concat $names $nats.extraNames)) | fromJson }}
{{- include "berth.secret" (list . "nats-tls" $tls) }}
{{- range $cluster, $roles := $users }}
  {{- $secret := list $ (print "bus-" $cluster) }}
  {{- $stored := include "berth.stored" $secret | fromJson }}
  {{- $data := pick $tls "ca.crt" }}
  {{- range $roles }}{{ $_ := set $data . (get $stored . | default (randAlpha 40 | b64enc)) }}{{ end }}
  {{- include "berth.secret" (append $secret $data) }}
{{- end }}
{{- end }}

{{- include "berth.account" $own }}
{{- include "berth.budget" $own }}
{{- include "berth.exposed" (list . "nats" "nats" $ports $nats.service) }}
{{- include "berth.exposed" (list . "nats-peers" "nats" (dict "route" 6222) (dict "clusterIP" "None" "publishNotReadyAddresses" true)) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" $own | nindent 2 }}
data:
  nats.conf: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "berth.metadata" $own | nindent 2 }}
spec:
  replicas: {{ $nats.replicas }}
  serviceName: {{ $name }}-nats-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "berth.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" $own | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (print $config $nats.extraNames | sha256sum)) $settings.podAnnotations | toJson }}
    spec:
      {{- include "berth.pod" (append $own $settings) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          {{- include "berth.confined" . | nindent 10 }}
          command: [nats-server]
          args: [--config, /etc/nats/config/nats.conf]
          resources: {{ toJson $settings.resources }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- /* NATS parses a variable as it would the file, hence the quotes. */}}
            - {name: SERVER_NAME, value: '"{{ .Values.cluster }}-$(POD_NAME)"'}
            {{- range $cluster, $roles := $users }}
            {{- range $roles }}
            - name: {{ include "berth.password" (list $cluster .) }}
              valueFrom: {secretKeyRef: {name: {{ $name }}-bus-{{ $cluster }}, key: {{ . }}}}
            {{- end }}
            {{- end }}
            {{- with $nats.hub.url }}
            - name: HUB_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $nats.hub.secret }}, key: leaf}}
            - {name: HUB_URL, value: '"{{ replace "://" (printf "://leaf.%s:$(HUB_PASSWORD)@" $.Values.cluster) . }}"'}
            {{- end }}
          ports:
            {{- range $port, $number := merge (dict "route" 6222 "monitor" 8222) $ports }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          # A restarted server catches up before the rollout goes on. After that, a lost quorum restarts nothing.
          startupProbe:
            httpGet: {port: monitor, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {port: monitor, path: "/healthz?js-server-only=true"}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: monitor, path: "/healthz?js-enabled-only=true"}
            periodSeconds: 30
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/nats/config, readOnly: true}
            - {name: tls, mountPath: /etc/nats/tls, readOnly: true}
            {{- if $nats.hub.url }}
            - {name: hub, mountPath: /etc/nats/hub, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-nats}}
        {{- include "berth.volume" (list "tls" (print $name "-nats-tls") (list "tls.crt" "tls.key" "ca.crt")) | nindent 8 }}
        {{- if $nats.hub.url }}
        {{- include "berth.volume" (list "hub" $nats.hub.secret (list "ca.crt")) | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $nats.storage.size }}}}
        {{- with $nats.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
{{- end }}
