# A worker that logs in as the user of examples/quickstart. README.md says how to build its image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: worker
          image: billing:1
          env:
            - {name: USER_SECRET, value: /etc/guichet}
          volumeMounts:
            - {name: user, mountPath: /etc/guichet, readOnly: true}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: user
          secret: {secretName: billing}
