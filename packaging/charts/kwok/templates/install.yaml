{{- /* install.json is what `kwokctl get manifests` prints. This puts the release's names and values into it. */ -}}
{{- $values := .Values }}
{{- $app := $values.nameOverride | default .Chart.Name | toString }}
{{- $name := $values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $app) (contains $app .Release.Name)) | toString }}
{{- $labels := dict "app.kubernetes.io/name" $app "app.kubernetes.io/instance" .Release.Name }}
{{- $text := .Files.Get "install.json" | replace `"namespace":"kube-system"` (printf `"namespace":%s` (toJson .Release.Namespace)) }}
{{- $text = regexReplaceAllLiteral `"name":"kwok(-controller)?"` $text (printf `"name":%s` (toJson $name)) }}

{{- range fromJsonArray $text }}
  {{- $_ := set .metadata "labels" (merge (dict) $labels .metadata.labels) }}

  {{- if eq (dig "roleRef" "name" "" .) "extension-apiserver-authentication-reader" }}
    {{- $_ := set .metadata "namespace" "kube-system" }}
  {{- else if eq .kind "Service" }}
    {{- $_ := set .spec "selector" $labels }}
  {{- else if eq .kind "Deployment" }}
    {{- $pod := .spec.template.spec }}
    {{- $container := first $pod.containers }}
    {{- $_ := set .spec "replicas" $values.replicas }}
    {{- $_ = set .spec.selector "matchLabels" $labels }}
    {{- $_ = set .spec.template.metadata "labels" .metadata.labels }}

    {{- $_ = set $pod "serviceAccountName" $name }}
    {{- $_ = set $pod "securityContext" $values.podSecurityContext }}
    {{- range list "imagePullSecrets" "hostNetwork" "nodeSelector" "tolerations" }}
      {{- $_ := set $pod . (index $values .) }}
    {{- end }}
    {{- range $kind, $rules := $values.affinity }}
      {{- $_ := set $pod.affinity $kind $rules }}
    {{- end }}
    {{- $_ = set $pod "volumes" (include "kwok.beside" (list $pod.volumes $values.volumes) | fromJsonArray) }}

    {{- $repository := $values.image.repository | default (regexReplaceAll ":[^:/]*$" $container.image "") }}
    {{- $_ = set $container "image" (printf "%s:%v" $repository ($values.image.tag | default $.Chart.AppVersion)) }}
    {{- $_ = set $container "name" $.Chart.Name }}
    {{- $_ = set $container "imagePullPolicy" $values.image.pullPolicy }}
    {{- range list "resources" "securityContext" }}
      {{- $_ := set $container . (index $values .) }}
    {{- end }}
    {{- range list "env" "volumeMounts" }}
      {{- $_ := set $container . (include "kwok.beside" (list (index $container .) (index $values .)) | fromJsonArray) }}
    {{- end }}
  {{- end }}

  {{- if or $values.enableDeployment (ne .kind "Deployment") }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}

{{- /* Of two lists of named items, those of the first that the second does not name, and then the second. */ -}}
{{- define "kwok.beside" }}
  {{- $theirs := index . 1 | default list }}
  {{- $taken := dict }}
  {{- range $theirs }}{{ $_ := set $taken .name true }}{{ end }}
  {{- $ours := list }}
  {{- range first . }}{{ if not (hasKey $taken .name) }}{{ $ours = append $ours . }}{{ end }}{{ end }}
  {{- concat $ours $theirs | toJson }}
{{- end }}
