- op: add
  path: /rules/-
  value: {apiGroups: [moorage.dev], resources: [teamquotas], verbs: [list, watch]}
- op: add
  path: /rules/-
  value: {apiGroups: [moorage.dev], resources: [teamquotas/status], verbs: [patch]}
