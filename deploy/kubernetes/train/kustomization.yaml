# kubectl apply --kustomize deploy/kubernetes/train
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [train.yaml]
images:
  - name: newkind-train
    newName: registry.example.com/newkind-train # where you pushed it
    newTag: latest
