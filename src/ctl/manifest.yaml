# Enrols a cluster: lockstepctl manifest | kubectl apply -f -
# Each node speaks with its kubelet's own credential, so the grants are to the group system:nodes.
apiVersion: v1
kind: List
items:
# The policy, the ConfigMap kube-system/gpu-lockstep, is yours to create. It is not declared here, not even empty:
# kubectl apply would delete the keys that were applied before. Nodes read it and cannot write it.
# While there is no policy, this ConfigMap tells them to repair with the default settings. Its data is not read.
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: gpu-lockstep-enrolled, namespace: kube-system}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: gpu-lockstep, namespace: kube-system}
  rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpu-lockstep, gpu-lockstep-enrolled]
    verbs: [get, list, watch]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: gpu-lockstep, namespace: kube-system}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-lockstep}
  subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
# The slots: one ConfigMap for each node that is out of service, and the ConfigMap "rollout". Keep nothing
# else in this namespace.
- apiVersion: v1
  kind: Namespace
  metadata: {name: gpu-lockstep}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: gpu-lockstep, namespace: gpu-lockstep}
  rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: gpu-lockstep, namespace: gpu-lockstep}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-lockstep}
  subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
# What a node reads to know, before it evicts anything, that the whole repair can succeed.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: gpu-lockstep}
  rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: gpu-lockstep}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-lockstep}
  subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
