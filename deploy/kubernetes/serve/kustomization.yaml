# kubectl create secret generic newkind --from-literal token=...
# kubectl apply --kustomize deploy/kubernetes/serve
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [serve.yaml]
images:
  - name: newkind-serve
    newName: registry.example.com/newkind-serve # where you pushed it
    newTag: gpu
