# Enrols a cluster: lockstepctl manifest | kubectl apply -f -
# Each node speaks with its kubelet's own credential, so the grants are to the group system:nodes.
apiVersion: v1
kind: List
items:
# The policy. Nodes read it and cannot write it. The key "paused" halts all repairs; it is not declared here, so that
# applying this again leaves it alone. A key POOL.conf has the settings of one pool.
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: gpu-lockstep, namespace: kube-system}
  data:
    gpu-lockstep.conf: |
      [Fleet]
      #MaxUnavailable=1
      #PoolLabel=
      #HaltAfterFailures=1
      # A dash lets an older gpu-lockstep skip a setting that it does not know.
      #-Canaries=1
      #-Soak=0
      #-After=
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: gpu-lockstep, namespace: kube-system}
  rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpu-lockstep], verbs: [get, list, watch]}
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
