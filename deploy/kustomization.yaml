# kubectl apply -k deploy. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - trainer.yaml
secretGenerator:
  # secrets.env sets ACTLINE_ADMIN_TOKEN, ACTLINE_ROBOT_TOKEN and ACTLINE_STORE (a postgresql:// URL).
  - name: actline
    envs: [secrets.env]
    options:
      disableNameSuffixHash: true # A Job's template cannot change once it exists.
images:
  - name: actline-server
    newName: registry.example.com/actline-server
    newTag: 0.1.0
  - name: actline-trainer
    newName: registry.example.com/actline-trainer
    newTag: 0.1.0
