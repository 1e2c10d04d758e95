{{/* Templates, as Helm never upgrades what is in crds/. An annotation keeps them on uninstall. */}}
{{- range $path, $_ := .Files.Glob "generated/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
