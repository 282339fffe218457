apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false,ServerSideApply=true
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: queuedresourcesettemplates.tpuq.dev
spec:
  conversion:
    strategy: None
  group: tpuq.dev
  names:
    kind: QueuedResourceSetTemplate
    listKind: QueuedResourceSetTemplateList
    plural: queuedresourcesettemplates
    shortNames:
    - qrtemplate
    singular: queuedresourcesettemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The TPUs that a Job gets while it runs, if its Pods name this in the label
          tpuq.dev/template.
        properties:
          spec:
            description: >-
              The spec of a QueuedResourceSet, without run, pool, parameters, matrix, adopt,
              suspend and deletionPolicy. An edit affects only later Jobs.
            properties:
              activeUntil:
                description: Give everything back at this time, queued or running.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                  rule: >-
                    self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
              adopt:
                description: >-
                  Requests made by other means. Each is taken once, as the first TPU of replica
                  0, 1 and so on, and is replaced from the template when it ends. `tpuq import cloud
                  --set` writes this.
                items:
                  properties:
                    createTime:
                      description: >-
                        The request's createTime, to the second or better. A request with another is a
                        namesake, and is left alone.
                      maxLength: 40
                      type: string
                      x-kubernetes-validations:
                      - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                        rule: >-
                          self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
                    queuedResourceId:
                      description: The request's ID in Google Cloud.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          write an ID of letters, digits and _ . ~ + % - that does not start with a dot,
                          such as trainer-1
                        rule: self.matches('^[A-Za-z0-9_~+%-][A-Za-z0-9_.~+%-]*$')
                    zone:
                      description: The request's zone. Its project is the template's.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: write a zone in lower case, such as us-east5-b
                        rule: self.matches('^[a-z][a-z0-9-]*$')
                  required:
                  - createTime
                  - queuedResourceId
                  - zone
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - zone
                - queuedResourceId
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: only one Job could have the request; leave this out, or use a QueuedResourceSet
                  rule: "false"
              deletionPolicy:
                description: "What deleting this object does to its TPUs: Delete (the default) or Retain, which leaves them running and billing, for a set of this name to take back. The set still gives back the TPUs that it no longer needs."
                enum:
                - Delete
                - Retain
                type: string
                x-kubernetes-validations:
                - message: >-
                    each Job would leave its TPUs billing; leave this out, and to move a Job, set
                    it on the Job's own set
                  rule: "false"
              matrix:
                additionalProperties:
                  items:
                    maxLength: 256
                    type: string
                  maxItems: 10000
                  type: array
                description: >-
                  The values of more variables. There is one Run for each combination and each
                  entry of parameters, 10,000 at most.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: the Job's Pods do the work; leave this out, or use a QueuedResourceSet
                  rule: "false"
              maxActiveDuration:
                description: >-
                  Give a replica's TPU back once it has been ACTIVE for this long, summed over
                  its attempts. With template.spec.run, this is the time of each run.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                  rule: >-
                    self != '' &&
                    self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                - message: a limit of zero would give the TPU back at once; leave it out for no limit
                  rule: self.matches('[1-9]')
              maxFailures:
                description: Start no more runs once this many have failed. No limit by default.
                format: int32
                maximum: 10000
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: the Job's Pods do the work; leave this out, or use a QueuedResourceSet
                  rule: "false"
              parallelism:
                description: >-
                  The most replicas that hold or seek a TPU at once, lowest number first. All by
                  default, and 1,000 at most.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
              parameters:
                description: "Variables for template.spec.run, in place of replicas: one Run for each entry. An entry is known by its values, so an edit cancels the old run and starts a new one."
                items:
                  additionalProperties:
                    maxLength: 4096
                    type: string
                  maxProperties: 32
                  type: object
                  x-kubernetes-validations:
                  - message: "write a name that a shell can take: a letter or _, then letters, digits and _"
                    rule: self.all(k, size(k) <= 128 && k.matches('^[A-Za-z_][A-Za-z0-9_]*$'))
                  - message: names that start with TPUQ_ are set by tpuq; choose another
                    rule: self.all(k, !k.startsWith('TPUQ_'))
                  - message: "YAML reads the names y, n, yes, no, on and off as true or false; quote the name, as in \"y\": \"1\""
                    rule: "!('true' in self || 'false' in self)"
                  - message: >-
                      an entry's values may have 4,096 characters in all; put large values in a
                      bucket, and pass their URLs
                    rule: self.map(k, size(self[k])).sum() <= 4096
                maxItems: 1000
                type: array
                x-kubernetes-validations:
                - message: the Job's Pods do the work; leave this out, or use a QueuedResourceSet
                  rule: "false"
              placements:
                description: Where to ask, best first. Without it, the template's zone.
                items:
                  description: All the ways to name a tier.
                  properties:
                    bestEffort:
                      description: "Write `bestEffort: {}` for the older preemptible tier."
                      type: object
                    guaranteed:
                      description: "Write `guaranteed: {}` for capacity that is not taken back: on-demand, unless a reservation is named."
                      properties:
                        minDuration:
                          description: Wait until the TPUs can be had for at least this long.
                          maxLength: 40
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                            rule: >-
                              self != '' &&
                              self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                        reserved:
                          description: Take from any of the project's reservations.
                          type: boolean
                      type: object
                    node:
                      description: >-
                        Changes to the template's node. Maps and objects merge, lists replace, and one
                        of several alternatives replaces the others.
                      properties:
                        acceleratorConfig:
                          description: The generation and shape of the slice. Set this or acceleratorType.
                          properties:
                            topology:
                              description: The arrangement of the chips, such as 2x2x4.
                              maxLength: 32
                              minLength: 1
                              type: string
                            type:
                              description: The generation, such as V4, V5LITE_POD, V5P or V6E.
                              maxLength: 32
                              minLength: 1
                              type: string
                          required:
                          - topology
                          - type
                          type: object
                        acceleratorType:
                          description: >-
                            The generation and size of the slice, such as v6e-16. Set this or
                            acceleratorConfig.
                          maxLength: 63
                          minLength: 1
                          type: string
                        autocheckpointEnabled:
                          description: Let the workload save a checkpoint before maintenance.
                          type: boolean
                        bootDiskConfig:
                          description: Settings for each VM's boot disk.
                          properties:
                            customerEncryptionKey:
                              description: Encrypt the disk with a key of your own.
                              properties:
                                kmsKeyName:
                                  description: "A Cloud KMS key: projects/PROJECT/locations/REGION/keyRings/RING/cryptoKeys/KEY."
                                  maxLength: 512
                                  type: string
                              type: object
                            diskSizeGb:
                              description: The size in GB, no smaller than the image.
                              format: int64
                              maximum: 1000000000
                              minimum: 0
                              type: integer
                            enableConfidentialCompute:
                              description: Create the disk in confidential mode.
                              type: boolean
                            provisionedIops:
                              description: I/O operations a second to pay for.
                              format: int64
                              maximum: 1000000000
                              minimum: 0
                              type: integer
                            provisionedThroughput:
                              description: MB a second to pay for.
                              format: int64
                              maximum: 1000000000
                              minimum: 0
                              type: integer
                            sourceImage:
                              description: "Boot from this image, not the runtime version's: projects/PROJECT/global/images/NAME."
                              maxLength: 512
                              type: string
                            storagePool:
                              description: The path or URL of the storage pool that holds the disk.
                              maxLength: 512
                              type: string
                          type: object
                        cidrBlock:
                          description: An unused /29 range from which the slice takes its address.
                          maxLength: 64
                          type: string
                        dataDisks:
                          description: Existing disks to attach.
                          items:
                            properties:
                              mode:
                                description: Google's default is READ_WRITE.
                                enum:
                                - READ_WRITE
                                - READ_ONLY
                                type: string
                              sourceDisk:
                                description: "The disk: projects/PROJECT/zones/ZONE/disks/NAME."
                                maxLength: 512
                                minLength: 1
                                type: string
                              workerIds:
                                description: Attach the disk to these workers only.
                                items:
                                  maxLength: 16
                                  type: string
                                maxItems: 4096
                                type: array
                            required:
                            - sourceDisk
                            type: object
                          maxItems: 128
                          type: array
                        description:
                          description: A note for people, shown in Google's console.
                          maxLength: 512
                          type: string
                        health:
                          description: >-
                            Passed on to Google, whose schema takes it as input. The real health is in
                            status.nodes.
                          enum:
                          - HEALTHY
                          - TIMEOUT
                          - UNHEALTHY_TENSORFLOW
                          - UNHEALTHY_MAINTENANCE
                          type: string
                        labels:
                          additionalProperties:
                            maxLength: 63
                            type: string
                          description: Google Cloud labels. tpuq adds four of its own, which start with `tpuq-`.
                          maxProperties: 60
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              write keys that start with a lower-case letter and have up to 63 lower-case
                              letters, digits, _ or -
                            rule: self.all(k, k.matches('^[a-z][a-z0-9_-]{0,62}$'))
                          - message: write values of up to 63 lower-case letters, digits, _ or -
                            rule: self.all(k, self[k].matches('^[a-z0-9_-]*$'))
                          - message: >-
                              labels that start with tpuq- are the operator's proof of ownership; choose
                              another key
                            rule: self.all(k, !k.startsWith('tpuq-'))
                        metadata:
                          additionalProperties:
                            maxLength: 262144
                            type: string
                          description: >-
                            VM metadata, such as startup-script. A value near the limit needs `kubectl
                            apply --server-side`.
                          maxProperties: 128
                          type: object
                          x-kubernetes-validations:
                          - message: write metadata keys of 1 to 128 letters, digits, _ or -
                            rule: self.all(k, k.matches('^[A-Za-z0-9_-]{1,128}$'))
                        metadataFrom:
                          description: >-
                            VM metadata from ConfigMaps and Secrets in this namespace, read when the
                            request is made.
                          items:
                            properties:
                              configMapKeyRef:
                                description: Take the value from a ConfigMap.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of the object, in this namespace.
                                    maxLength: 253
                                    type: string
                                    x-kubernetes-validations:
                                    - message: write the name of an object in this namespace
                                      rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The metadata key to fill, such as startup-script.
                                maxLength: 128
                                minLength: 1
                                type: string
                                x-kubernetes-validations:
                                - message: write metadata keys of 1 to 128 letters, digits, _ or -
                                  rule: self.matches('^[A-Za-z0-9_-]+$')
                              secretKeyRef:
                                description: >-
                                  Take the value from a Secret. Whoever can read the TPU in Google Cloud can then
                                  read the value.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of the object, in this namespace.
                                    maxLength: 253
                                    type: string
                                    x-kubernetes-validations:
                                    - message: write the name of an object in this namespace
                                      rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - key
                            type: object
                            x-kubernetes-validations:
                            - message: set one of configMapKeyRef and secretKeyRef
                              rule: has(self.configMapKeyRef) != has(self.secretKeyRef)
                          maxItems: 32
                          type: array
                          x-kubernetes-list-map-keys:
                          - key
                          x-kubernetes-list-type: map
                        networkConfig:
                          description: The network interface of each VM. Set this or networkConfigs.
                          properties:
                            canIpForward:
                              description: Let the VMs route packets that are not their own.
                              type: boolean
                            enableExternalIps:
                              description: >-
                                Give each VM a public address. Off unless set, though gcloud turns it on.
                                Without it, the subnetwork needs Private Google Access.
                              type: boolean
                            network:
                              description: The VPC network, by name or path. Google's default is `default`.
                              maxLength: 512
                              type: string
                            queueCount:
                              description: How many queues the interface has.
                              format: int32
                              maximum: 1024
                              minimum: 0
                              type: integer
                            subnetwork:
                              description: The subnetwork, by name or path. Google's default is `default`.
                              maxLength: 512
                              type: string
                          type: object
                        networkConfigs:
                          description: Several network interfaces for each VM. Set this or networkConfig.
                          items:
                            properties:
                              canIpForward:
                                description: Let the VMs route packets that are not their own.
                                type: boolean
                              enableExternalIps:
                                description: >-
                                  Give each VM a public address. Off unless set, though gcloud turns it on.
                                  Without it, the subnetwork needs Private Google Access.
                                type: boolean
                              network:
                                description: The VPC network, by name or path. Google's default is `default`.
                                maxLength: 512
                                type: string
                              queueCount:
                                description: How many queues the interface has.
                                format: int32
                                maximum: 1024
                                minimum: 0
                                type: integer
                              subnetwork:
                                description: The subnetwork, by name or path. Google's default is `default`.
                                maxLength: 512
                                type: string
                            type: object
                          maxItems: 16
                          type: array
                        runtimeVersion:
                          description: The software image of the VMs, such as v2-alpha-tpuv6e. Required.
                          maxLength: 128
                          minLength: 1
                          type: string
                        schedulingConfig:
                          description: >-
                            Passed on to Google. It names no tier, and must agree with the one that the
                            request names.
                          properties:
                            preemptible:
                              description: May be true only in the spot and best-effort tiers.
                              type: boolean
                            provisioningModel:
                              description: The request's tier again, for the node.
                              enum:
                              - STANDARD
                              - SPOT
                              - RESERVATION_BOUND
                              type: string
                            reservationName:
                              description: The reservation that the node takes from. Only in the reserved tier.
                              maxLength: 512
                              minLength: 1
                              type: string
                            reserved:
                              description: May be true only with a reservation.
                              type: boolean
                            spot:
                              description: May be true only in the spot tier.
                              type: boolean
                          type: object
                        serviceAccount:
                          description: >-
                            The identity that code on the VMs runs as. Google's default is the project's
                            Compute Engine account.
                          properties:
                            email:
                              description: The account's address.
                              maxLength: 256
                              type: string
                            scope:
                              description: OAuth scopes that narrow what the VMs may call. Google's default is all of them.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 64
                              type: array
                          type: object
                        shieldedInstanceConfig:
                          description: Shielded VM settings.
                          properties:
                            enableSecureBoot:
                              description: Boot only signed software.
                              type: boolean
                          type: object
                        tags:
                          description: Network tags, which firewall rules select on.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 64
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: set acceleratorType or acceleratorConfig (type and topology), not both
                        rule: "(has(self.acceleratorType) ? 1 : 0) + (has(self.acceleratorConfig) ? 1 : 0) <= 1"
                      - message: set networkConfig or networkConfigs, not both
                        rule: "(has(self.networkConfig) ? 1 : 0) + (has(self.networkConfigs) ? 1 : 0) <= 1"
                      - fieldPath: .metadataFrom
                        message: a key is in both metadata and metadataFrom; keep it in one
                        rule: "!has(self.metadata) || !has(self.metadataFrom) || self.metadataFrom.all(m, !(m.key in self.metadata))"
                    provisioningModel:
                      description: "Names the tier: STANDARD is on-demand, and RESERVATION_BOUND takes from a reservation."
                      enum:
                      - STANDARD
                      - SPOT
                      - RESERVATION_BOUND
                      - FLEX_START
                      type: string
                    reservationName:
                      description: >-
                        The reservation to take from, as
                        projects/PROJECT/locations/ZONE/reservations/NAME. The name `-` stands for any.
                      maxLength: 512
                      minLength: 1
                      type: string
                    spot:
                      description: "Write `spot: {}` for spot capacity, which is cheap and can be taken back at any time."
                      type: object
                    zone:
                      description: The zone to ask in. Required.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: write a zone in lower case, such as us-east5-b
                        rule: self.matches('^[a-z][a-z0-9-]*$')
                  type: object
                  x-kubernetes-validations:
                  - message: "these fields name different tiers; keep one of spot, bestEffort, provisioningModel: FLEX_START, a reservation, or on-demand (guaranteed, provisioningModel: STANDARD)"
                    rule: "((has(self.spot) || (has(self.provisioningModel) && self.provisioningModel == 'SPOT')) ? 1 : 0) + (has(self.bestEffort) ? 1 : 0) + ((has(self.provisioningModel) && self.provisioningModel == 'FLEX_START') ? 1 : 0) + ((has(self.guaranteed) || has(self.reservationName) || (has(self.provisioningModel) && self.provisioningModel in ['STANDARD', 'RESERVATION_BOUND'])) ? 1 : 0) <= 1"
                  - fieldPath: .zone
                    message: "name the placement's zone, such as \"zone: us-east5-b\""
                    rule: has(self.zone)
                maxItems: 16
                minItems: 1
                type: array
              pool:
                description: Hold as many TPUs as there is work for, and run one Run after another on each.
                properties:
                  idleTimeout:
                    description: "A TPU with no work is given back after this long: 10m by default, and 0s with template.spec.run."
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                  minReplicas:
                    description: >-
                      TPUs to keep even when idle, as far as replicas allows; 0 by default. A sweep
                      that has finished keeps none.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                  setup:
                    description: >-
                      A script that runs once on each worker before any Run does, and again after an
                      edit. One that leaves a process or a mount behind also runs again after a reboot.
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: the script is empty; write the commands to run
                      rule: self.matches('[^[:space:]]')
                    - message: >-
                        Google takes 256 KiB for a script; put it in a bucket, and have a short script
                        fetch it
                      rule: size(bytes(self)) <= 262144
                type: object
                x-kubernetes-validations:
                - message: the Job's Pods do the work; leave this out, or use a QueuedResourceSet
                  rule: "false"
              priority:
                description: >-
                  Among the requests of this namespace that wait for quota, the highest goes
                  first; 0 by default. Where a ChipQuota evicts, the lowest is evicted first.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              publish:
                description: Where to publish the addresses.
                properties:
                  configMap:
                    description: >-
                      A ConfigMap that exists only while this object is Ready, so that a Pod which
                      needs it waits.
                    properties:
                      name:
                        description: Its name. One that this object does not own is never replaced.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write a Kubernetes name: lower-case letters, digits, - and ."
                          rule: >-
                            self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?([.][a-z0-9]([a-z0-9-]*[a-z0-9])?)*$')
                      whenPartlyReady:
                        description: >-
                          True keeps it while any replica of a set is Ready, with only those replicas in
                          it.
                        type: boolean
                    required:
                    - name
                    type: object
                  service:
                    description: "A headless Service with a host name for each worker that is ready: rREPLICA-sSLICE-wWORKER."
                    properties:
                      name:
                        description: Its name. One that this object does not own is never replaced.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: "write a DNS label: a lower-case letter, then lower-case letters, digits and -"
                          rule: self.matches('^[a-z]([a-z0-9-]*[a-z0-9])?$')
                      ports:
                        description: TCP ports that the workers listen on.
                        items:
                          properties:
                            name:
                              description: The port's name.
                              maxLength: 63
                              type: string
                              x-kubernetes-validations:
                              - message: "write a DNS label: a lower-case letter, then lower-case letters, digits and -"
                                rule: self.matches('^[a-z]([a-z0-9-]*[a-z0-9])?$')
                            port:
                              description: Its number.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                          required:
                          - name
                          - port
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                        x-kubernetes-validations:
                        - message: list each port number once
                          rule: self.all(a, self.exists_one(b, a.port == b.port))
                    required:
                    - name
                    type: object
                type: object
              replicas:
                default: 1
                description: >-
                  How many to keep; 1 by default. Scaling down drops those that hold nothing
                  first, and on-demand ones before cheaper ones. With pool, the most that it holds.
                  With template.spec.run, how many runs there are.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              requeue:
                description: When a replica asks again.
                properties:
                  limit:
                    description: >-
                      The most requeues of each replica, or in a pool or a sweep of each Run. No
                      limit by default.
                    format: int64
                    maximum: 1000000000
                    minimum: 0
                    type: integer
                  runFailures:
                    description: >-
                      How often each run of a sweep is repeated after its script has failed; 0 by
                      default. These do not count against limit.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                  unhealthyAfter:
                    description: >-
                      Replace a slice that has been ACTIVE but not Ready for this long. Never by
                      default.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                    - message: zero would replace each TPU while it boots; write a longer time, such as 15m
                      rule: self.matches('[1-9]')
                  when:
                    description: "The outcomes that start a new attempt: by default Preempted, NoCapacity and Failed."
                    items:
                      description: The phases in which a request ends.
                      enum:
                      - Succeeded
                      - RunFailed
                      - Completed
                      - Released
                      - Preempted
                      - Evicted
                      - Expired
                      - NoCapacity
                      - Rejected
                      - Failed
                      type: string
                    maxItems: 7
                    type: array
                    x-kubernetes-validations:
                    - message: >-
                        a run that succeeded is never repeated, and requeue.runFailures repeats one
                        that failed; leave Succeeded and RunFailed out
                      rule: "!('Succeeded' in self || 'RunFailed' in self)"
                    - message: >-
                        a replica that is evicted asks again in any case, unless it has used a quota's
                        maxActiveDuration; leave Evicted out
                      rule: "!('Evicted' in self)"
                type: object
              stagger:
                description: >-
                  How long each placement has before the next one joins; 0s is a race. The first
                  to be Ready wins. Required with several placements, because a loser may bill and
                  run its start-up script.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                  rule: >-
                    self != '' &&
                    self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
              suspend:
                description: True gives everything back, and keeps this object.
                type: boolean
                x-kubernetes-validations:
                - message: each set follows its Job; leave this out, and suspend the Job or the CronJob
                  rule: "false"
              template:
                description: What each replica asks for.
                properties:
                  metadata:
                    description: For each QueuedResource that the set makes.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 65536
                          type: string
                        description: Kubernetes annotations.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: write Kubernetes keys, such as team or example.com/team
                          rule: >-
                            self.all(k,
                            k.matches('^([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$'))
                      labels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Kubernetes labels.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: write Kubernetes keys, such as team or example.com/team
                          rule: >-
                            self.all(k,
                            k.matches('^([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$'))
                        - message: "write Kubernetes label values: letters, digits, and _ . - between them"
                          rule: >-
                            self.all(k,
                            self[k].matches('^([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?$'))
                    type: object
                  spec:
                    description: A request, as in a QueuedResource, but with no fixed names.
                    properties:
                      bestEffort:
                        description: "Write `bestEffort: {}` for the older preemptible tier."
                        type: object
                      guaranteed:
                        description: "Write `guaranteed: {}` for capacity that is not taken back: on-demand, unless a reservation is named."
                        properties:
                          minDuration:
                            description: Wait until the TPUs can be had for at least this long.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                          reserved:
                            description: Take from any of the project's reservations.
                            type: boolean
                        type: object
                      project:
                        description: The Google Cloud project. Defaults to the operator's.
                        maxLength: 100
                        type: string
                        x-kubernetes-validations:
                        - message: write the project's ID (not its name or number), such as ml-research
                          rule: self.matches('^[a-z][a-z0-9.:-]*$')
                      provisioningModel:
                        description: "Names the tier: STANDARD is on-demand, and RESERVATION_BOUND takes from a reservation."
                        enum:
                        - STANDARD
                        - SPOT
                        - RESERVATION_BOUND
                        - FLEX_START
                        type: string
                      queuedResourceId:
                        description: "Refused here: each request of a set gets an ID of its own."
                        maxLength: 128
                        type: string
                        x-kubernetes-validations:
                        - message: a set makes many requests, and generates a name for each; leave this out
                          rule: "false"
                      queueingPolicy:
                        description: >-
                          When Google may fulfil the request. Set one member. Without it, Google's own
                          default applies.
                        properties:
                          validAfterDuration:
                            description: Start no sooner than this long after Google accepted the request.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                          validAfterTime:
                            description: Start no sooner than this time.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                              rule: >-
                                self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
                          validInterval:
                            description: >-
                              Start within this window, or leave the queue. Its end does not stop a TPU that
                              is running.
                            properties:
                              endTime:
                                description: When the window closes.
                                maxLength: 40
                                type: string
                                x-kubernetes-validations:
                                - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                                  rule: >-
                                    self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
                              startTime:
                                description: When the window opens.
                                maxLength: 40
                                type: string
                                x-kubernetes-validations:
                                - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                                  rule: >-
                                    self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .endTime
                              message: the interval ends before it starts; make endTime later than startTime
                              rule: "!has(self.startTime) || !has(self.endTime) || timestamp(self.startTime) < timestamp(self.endTime)"
                          validUntilDuration:
                            description: Leave the queue if no TPU has come this long after Google accepted the request.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                          validUntilTime:
                            description: Leave the queue if no TPU has come by this time.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                              rule: >-
                                self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
                        type: object
                        x-kubernetes-validations:
                        - message: "set one queueing policy; for both a start and an end, write validInterval: {startTime, endTime}"
                          rule: "(has(self.validUntilDuration) ? 1 : 0) + (has(self.validUntilTime) ? 1 : 0) + (has(self.validAfterDuration) ? 1 : 0) + (has(self.validAfterTime) ? 1 : 0) + (has(self.validInterval) ? 1 : 0) <= 1"
                      reservationName:
                        description: >-
                          The reservation to take from, as
                          projects/PROJECT/locations/ZONE/reservations/NAME. The name `-` stands for any.
                        maxLength: 512
                        minLength: 1
                        type: string
                      run:
                        description: >-
                          A script to run on every worker. The set makes a Run of it for each replica or
                          entry.
                        properties:
                          code:
                            description: >-
                              An archive in the operator's bucket, as `tpuq submit` uploads one. The script
                              starts in its files.
                            properties:
                              sha256:
                                description: >-
                                  The SHA-256 of the gzip tar, which is at code/NAMESPACE/SHA256.tar.gz in the
                                  bucket.
                                maxLength: 64
                                type: string
                                x-kubernetes-validations:
                                - message: >-
                                    write the archive's SHA-256 as 64 lower-case hex digits; `tpuq submit
                                    --dry-run` prints it
                                  rule: self.matches('^[0-9a-f]{64}$')
                            required:
                            - sha256
                            type: object
                          env:
                            description: >-
                              The script's variables. It also gets `HOME`, `USER`, and some that start with
                              `TPUQ_`, such as `TPUQ_RUN`.
                            items:
                              properties:
                                name:
                                  description: Letters, digits and _.
                                  maxLength: 128
                                  type: string
                                  x-kubernetes-validations:
                                  - message: "write a name that a shell can take: a letter or _, then letters, digits and _"
                                    rule: self.matches('^[A-Za-z_][A-Za-z0-9_]*$')
                                  - message: names that start with TPUQ_ are set by tpuq; choose another
                                    rule: "!self.startsWith('TPUQ_')"
                                value:
                                  description: "Taken as it is: nothing in it is expanded. Empty by default."
                                  maxLength: 32000
                                  type: string
                                valueFrom:
                                  description: Take the value from a ConfigMap or a Secret instead.
                                  properties:
                                    configMapKeyRef:
                                      description: Take the value from a ConfigMap.
                                      properties:
                                        key:
                                          description: The key within it.
                                          maxLength: 253
                                          minLength: 1
                                          type: string
                                        name:
                                          description: The name of the object, in this namespace.
                                          maxLength: 253
                                          type: string
                                          x-kubernetes-validations:
                                          - message: write the name of an object in this namespace
                                            rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                      required:
                                      - key
                                      - name
                                      type: object
                                    secretKeyRef:
                                      description: >-
                                        Take the value from a Secret. Whoever can read the TPU in Google Cloud can read
                                        it until the script has started.
                                      properties:
                                        key:
                                          description: The key within it.
                                          maxLength: 253
                                          minLength: 1
                                          type: string
                                        name:
                                          description: The name of the object, in this namespace.
                                          maxLength: 253
                                          type: string
                                          x-kubernetes-validations:
                                          - message: write the name of an object in this namespace
                                            rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: set one of configMapKeyRef and secretKeyRef
                                    rule: has(self.configMapKeyRef) != has(self.secretKeyRef)
                              required:
                              - name
                              type: object
                              x-kubernetes-validations:
                              - message: set value or valueFrom, not both
                                rule: "!has(self.value) || !has(self.valueFrom)"
                            maxItems: 128
                            type: array
                            x-kubernetes-validations:
                            - message: list each name once
                              rule: self.all(a, self.exists_one(b, a.name == b.name))
                            - message: >-
                                variables may have 150,000 bytes in all; put large values in a bucket, and pass
                                their URLs
                              rule: "self.map(e, size(e.name) + (has(e.value) ? size(bytes(e.value)) : 0)).sum() <= 150000"
                          keepOnFailure:
                            description: >-
                              Keep the TPU for this long after the script has failed, for debugging. By
                              default it is given back at once.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                          retryOn:
                            description: Run it again only after these exit codes. By default any failure may be retried.
                            items:
                              format: int32
                              maximum: 255
                              minimum: 1
                              type: integer
                            maxItems: 255
                            minItems: 1
                            type: array
                          script:
                            description: Run as root on every worker, by `bash -eo pipefail` unless it starts with `#!`.
                            maxLength: 262144
                            type: string
                            x-kubernetes-validations:
                            - message: the script is empty; write the commands to run
                              rule: self.matches('[^[:space:]]')
                            - message: >-
                                Google takes 256 KiB for a script; put it in a bucket, and have a short script
                                fetch it
                              rule: size(bytes(self)) <= 262144
                          scriptFrom:
                            description: Take the script from a ConfigMap instead.
                            properties:
                              configMapKeyRef:
                                description: It is read when an attempt starts.
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of the object, in this namespace.
                                    maxLength: 253
                                    type: string
                                    x-kubernetes-validations:
                                    - message: write the name of an object in this namespace
                                      rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - configMapKeyRef
                            type: object
                          stallTimeout:
                            description: >-
                              An attempt fails after this long with no output from any worker. No limit by
                              default.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                            - message: a limit of zero would stop the script at once; leave it out for no limit
                              rule: self.matches('[1-9]')
                          timeout:
                            description: An attempt fails once it has run for this long. No limit by default.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                            - message: a limit of zero would stop the script at once; leave it out for no limit
                              rule: self.matches('[1-9]')
                        type: object
                        x-kubernetes-validations:
                        - message: the Job's Pods do the work; leave this out, or use a QueuedResourceSet
                          rule: "false"
                      runDuration:
                        description: >-
                          When Google ends the run, as flex-start requires. Set one member. For a limit
                          that works in every tier, use maxActiveDuration or activeUntil.
                        properties:
                          maxRunDuration:
                            description: Google ends the run after this long. Flex-start allows up to 7d.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                              rule: >-
                                self != '' &&
                                self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                          terminationTime:
                            description: Google ends the run at this time.
                            maxLength: 40
                            type: string
                            x-kubernetes-validations:
                            - message: write an RFC 3339 time with its offset, such as 2030-05-02T07:00:00Z
                              rule: >-
                                self.matches('^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self).getFullYear() > 0
                        type: object
                        x-kubernetes-validations:
                        - message: set maxRunDuration or terminationTime, not both
                          rule: "(has(self.maxRunDuration) ? 1 : 0) + (has(self.terminationTime) ? 1 : 0) <= 1"
                      spot:
                        description: "Write `spot: {}` for spot capacity, which is cheap and can be taken back at any time."
                        type: object
                      tpu:
                        description: The TPUs to ask for.
                        properties:
                          nodeSpec:
                            description: Exactly one entry. For several slices, give it multisliceParams.
                            items:
                              properties:
                                multiNodeParams:
                                  description: v2alpha1's form of multisliceParams, which adds workloadType.
                                  properties:
                                    nodeCount:
                                      description: How many slices, from 2 to 256.
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                      x-kubernetes-validations:
                                      - message: write 2 to 256 slices; for one, leave multiNodeParams out
                                        rule: self >= 2 && self <= 256
                                    nodeIdPrefix:
                                      description: >-
                                        Slices are named PREFIX-0, PREFIX-1 and so on. Defaults to the request's cloud
                                        ID.
                                      maxLength: 128
                                      type: string
                                      x-kubernetes-validations:
                                      - message: a set makes many requests, and generates a name for each; leave this out
                                        rule: "false"
                                    workloadType:
                                      description: Whether Google should place the slices for throughput or for availability.
                                      enum:
                                      - THROUGHPUT_OPTIMIZED
                                      - AVAILABILITY_OPTIMIZED
                                      type: string
                                  required:
                                  - nodeCount
                                  type: object
                                multisliceParams:
                                  description: Asks for several slices that start together.
                                  properties:
                                    nodeCount:
                                      description: How many slices, from 2 to 256.
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                      x-kubernetes-validations:
                                      - message: write 2 to 256 slices; for one, leave multisliceParams out
                                        rule: self >= 2 && self <= 256
                                    nodeIdPrefix:
                                      description: >-
                                        Slices are named PREFIX-0, PREFIX-1 and so on. Defaults to the request's cloud
                                        ID.
                                      maxLength: 128
                                      type: string
                                      x-kubernetes-validations:
                                      - message: a set makes many requests, and generates a name for each; leave this out
                                        rule: "false"
                                  required:
                                  - nodeCount
                                  type: object
                                node:
                                  description: What each slice looks like.
                                  properties:
                                    acceleratorConfig:
                                      description: The generation and shape of the slice. Set this or acceleratorType.
                                      properties:
                                        topology:
                                          description: The arrangement of the chips, such as 2x2x4.
                                          maxLength: 32
                                          minLength: 1
                                          type: string
                                        type:
                                          description: The generation, such as V4, V5LITE_POD, V5P or V6E.
                                          maxLength: 32
                                          minLength: 1
                                          type: string
                                      required:
                                      - topology
                                      - type
                                      type: object
                                    acceleratorType:
                                      description: >-
                                        The generation and size of the slice, such as v6e-16. Set this or
                                        acceleratorConfig.
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    autocheckpointEnabled:
                                      description: Let the workload save a checkpoint before maintenance.
                                      type: boolean
                                    bootDiskConfig:
                                      description: Settings for each VM's boot disk.
                                      properties:
                                        customerEncryptionKey:
                                          description: Encrypt the disk with a key of your own.
                                          properties:
                                            kmsKeyName:
                                              description: "A Cloud KMS key: projects/PROJECT/locations/REGION/keyRings/RING/cryptoKeys/KEY."
                                              maxLength: 512
                                              type: string
                                          type: object
                                        diskSizeGb:
                                          description: The size in GB, no smaller than the image.
                                          format: int64
                                          maximum: 1000000000
                                          minimum: 0
                                          type: integer
                                        enableConfidentialCompute:
                                          description: Create the disk in confidential mode.
                                          type: boolean
                                        provisionedIops:
                                          description: I/O operations a second to pay for.
                                          format: int64
                                          maximum: 1000000000
                                          minimum: 0
                                          type: integer
                                        provisionedThroughput:
                                          description: MB a second to pay for.
                                          format: int64
                                          maximum: 1000000000
                                          minimum: 0
                                          type: integer
                                        sourceImage:
                                          description: "Boot from this image, not the runtime version's: projects/PROJECT/global/images/NAME."
                                          maxLength: 512
                                          type: string
                                        storagePool:
                                          description: The path or URL of the storage pool that holds the disk.
                                          maxLength: 512
                                          type: string
                                      type: object
                                    cidrBlock:
                                      description: An unused /29 range from which the slice takes its address.
                                      maxLength: 64
                                      type: string
                                    dataDisks:
                                      description: Existing disks to attach.
                                      items:
                                        properties:
                                          mode:
                                            description: Google's default is READ_WRITE.
                                            enum:
                                            - READ_WRITE
                                            - READ_ONLY
                                            type: string
                                          sourceDisk:
                                            description: "The disk: projects/PROJECT/zones/ZONE/disks/NAME."
                                            maxLength: 512
                                            minLength: 1
                                            type: string
                                          workerIds:
                                            description: Attach the disk to these workers only.
                                            items:
                                              maxLength: 16
                                              type: string
                                            maxItems: 4096
                                            type: array
                                        required:
                                        - sourceDisk
                                        type: object
                                      maxItems: 128
                                      type: array
                                    description:
                                      description: A note for people, shown in Google's console.
                                      maxLength: 512
                                      type: string
                                    health:
                                      description: >-
                                        Passed on to Google, whose schema takes it as input. The real health is in
                                        status.nodes.
                                      enum:
                                      - HEALTHY
                                      - TIMEOUT
                                      - UNHEALTHY_TENSORFLOW
                                      - UNHEALTHY_MAINTENANCE
                                      type: string
                                    labels:
                                      additionalProperties:
                                        maxLength: 63
                                        type: string
                                      description: Google Cloud labels. tpuq adds four of its own, which start with `tpuq-`.
                                      maxProperties: 60
                                      type: object
                                      x-kubernetes-validations:
                                      - message: >-
                                          write keys that start with a lower-case letter and have up to 63 lower-case
                                          letters, digits, _ or -
                                        rule: self.all(k, k.matches('^[a-z][a-z0-9_-]{0,62}$'))
                                      - message: write values of up to 63 lower-case letters, digits, _ or -
                                        rule: self.all(k, self[k].matches('^[a-z0-9_-]*$'))
                                      - message: >-
                                          labels that start with tpuq- are the operator's proof of ownership; choose
                                          another key
                                        rule: self.all(k, !k.startsWith('tpuq-'))
                                    metadata:
                                      additionalProperties:
                                        maxLength: 262144
                                        type: string
                                      description: >-
                                        VM metadata, such as startup-script. A value near the limit needs `kubectl
                                        apply --server-side`.
                                      maxProperties: 128
                                      type: object
                                      x-kubernetes-validations:
                                      - message: write metadata keys of 1 to 128 letters, digits, _ or -
                                        rule: self.all(k, k.matches('^[A-Za-z0-9_-]{1,128}$'))
                                    metadataFrom:
                                      description: >-
                                        VM metadata from ConfigMaps and Secrets in this namespace, read when the
                                        request is made.
                                      items:
                                        properties:
                                          configMapKeyRef:
                                            description: Take the value from a ConfigMap.
                                            properties:
                                              key:
                                                description: The key within it.
                                                maxLength: 253
                                                minLength: 1
                                                type: string
                                              name:
                                                description: The name of the object, in this namespace.
                                                maxLength: 253
                                                type: string
                                                x-kubernetes-validations:
                                                - message: write the name of an object in this namespace
                                                  rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                            required:
                                            - key
                                            - name
                                            type: object
                                          key:
                                            description: The metadata key to fill, such as startup-script.
                                            maxLength: 128
                                            minLength: 1
                                            type: string
                                            x-kubernetes-validations:
                                            - message: write metadata keys of 1 to 128 letters, digits, _ or -
                                              rule: self.matches('^[A-Za-z0-9_-]+$')
                                          secretKeyRef:
                                            description: >-
                                              Take the value from a Secret. Whoever can read the TPU in Google Cloud can then
                                              read the value.
                                            properties:
                                              key:
                                                description: The key within it.
                                                maxLength: 253
                                                minLength: 1
                                                type: string
                                              name:
                                                description: The name of the object, in this namespace.
                                                maxLength: 253
                                                type: string
                                                x-kubernetes-validations:
                                                - message: write the name of an object in this namespace
                                                  rule: self.matches('^[a-z0-9][a-z0-9.-]*$')
                                            required:
                                            - key
                                            - name
                                            type: object
                                        required:
                                        - key
                                        type: object
                                        x-kubernetes-validations:
                                        - message: set one of configMapKeyRef and secretKeyRef
                                          rule: has(self.configMapKeyRef) != has(self.secretKeyRef)
                                      maxItems: 32
                                      type: array
                                      x-kubernetes-list-map-keys:
                                      - key
                                      x-kubernetes-list-type: map
                                    networkConfig:
                                      description: The network interface of each VM. Set this or networkConfigs.
                                      properties:
                                        canIpForward:
                                          description: Let the VMs route packets that are not their own.
                                          type: boolean
                                        enableExternalIps:
                                          description: >-
                                            Give each VM a public address. Off unless set, though gcloud turns it on.
                                            Without it, the subnetwork needs Private Google Access.
                                          type: boolean
                                        network:
                                          description: The VPC network, by name or path. Google's default is `default`.
                                          maxLength: 512
                                          type: string
                                        queueCount:
                                          description: How many queues the interface has.
                                          format: int32
                                          maximum: 1024
                                          minimum: 0
                                          type: integer
                                        subnetwork:
                                          description: The subnetwork, by name or path. Google's default is `default`.
                                          maxLength: 512
                                          type: string
                                      type: object
                                    networkConfigs:
                                      description: Several network interfaces for each VM. Set this or networkConfig.
                                      items:
                                        properties:
                                          canIpForward:
                                            description: Let the VMs route packets that are not their own.
                                            type: boolean
                                          enableExternalIps:
                                            description: >-
                                              Give each VM a public address. Off unless set, though gcloud turns it on.
                                              Without it, the subnetwork needs Private Google Access.
                                            type: boolean
                                          network:
                                            description: The VPC network, by name or path. Google's default is `default`.
                                            maxLength: 512
                                            type: string
                                          queueCount:
                                            description: How many queues the interface has.
                                            format: int32
                                            maximum: 1024
                                            minimum: 0
                                            type: integer
                                          subnetwork:
                                            description: The subnetwork, by name or path. Google's default is `default`.
                                            maxLength: 512
                                            type: string
                                        type: object
                                      maxItems: 16
                                      type: array
                                    runtimeVersion:
                                      description: The software image of the VMs, such as v2-alpha-tpuv6e. Required.
                                      maxLength: 128
                                      minLength: 1
                                      type: string
                                    schedulingConfig:
                                      description: >-
                                        Passed on to Google. It names no tier, and must agree with the one that the
                                        request names.
                                      properties:
                                        preemptible:
                                          description: May be true only in the spot and best-effort tiers.
                                          type: boolean
                                        provisioningModel:
                                          description: The request's tier again, for the node.
                                          enum:
                                          - STANDARD
                                          - SPOT
                                          - RESERVATION_BOUND
                                          type: string
                                        reservationName:
                                          description: The reservation that the node takes from. Only in the reserved tier.
                                          maxLength: 512
                                          minLength: 1
                                          type: string
                                        reserved:
                                          description: May be true only with a reservation.
                                          type: boolean
                                        spot:
                                          description: May be true only in the spot tier.
                                          type: boolean
                                      type: object
                                    serviceAccount:
                                      description: >-
                                        The identity that code on the VMs runs as. Google's default is the project's
                                        Compute Engine account.
                                      properties:
                                        email:
                                          description: The account's address.
                                          maxLength: 256
                                          type: string
                                        scope:
                                          description: OAuth scopes that narrow what the VMs may call. Google's default is all of them.
                                          items:
                                            maxLength: 256
                                            type: string
                                          maxItems: 64
                                          type: array
                                      type: object
                                    shieldedInstanceConfig:
                                      description: Shielded VM settings.
                                      properties:
                                        enableSecureBoot:
                                          description: Boot only signed software.
                                          type: boolean
                                      type: object
                                    tags:
                                      description: Network tags, which firewall rules select on.
                                      items:
                                        maxLength: 63
                                        type: string
                                      maxItems: 64
                                      type: array
                                  type: object
                                  x-kubernetes-validations:
                                  - message: set acceleratorType or acceleratorConfig (type and topology), not both
                                    rule: "(has(self.acceleratorType) ? 1 : 0) + (has(self.acceleratorConfig) ? 1 : 0) <= 1"
                                  - message: set networkConfig or networkConfigs, not both
                                    rule: "(has(self.networkConfig) ? 1 : 0) + (has(self.networkConfigs) ? 1 : 0) <= 1"
                                  - fieldPath: .metadataFrom
                                    message: a key is in both metadata and metadataFrom; keep it in one
                                    rule: "!has(self.metadata) || !has(self.metadataFrom) || self.metadataFrom.all(m, !(m.key in self.metadata))"
                                nodeId:
                                  description: The name of a single slice, as ssh takes it. Defaults to the request's cloud ID.
                                  maxLength: 128
                                  type: string
                                  x-kubernetes-validations:
                                  - message: a set makes many requests, and generates a name for each; leave this out
                                    rule: "false"
                                parent:
                                  description: >-
                                    Not needed. If written, it is projects/PROJECT/locations/ZONE for this object's
                                    project and zone.
                                  maxLength: 256
                                  type: string
                                  x-kubernetes-validations:
                                  - message: each placement has a parent of its own; leave this out
                                    rule: "false"
                              required:
                              - node
                              type: object
                              x-kubernetes-validations:
                              - message: set one of nodeId (one slice), multisliceParams and multiNodeParams (several)
                                rule: "(has(self.nodeId) ? 1 : 0) + (has(self.multisliceParams) ? 1 : 0) + (has(self.multiNodeParams) ? 1 : 0) <= 1"
                            maxItems: 4
                            type: array
                            x-kubernetes-validations:
                            - message: "write exactly one entry; for several slices, give it multisliceParams: {nodeCount: N}"
                              rule: size(self) == 1
                        required:
                        - nodeSpec
                        type: object
                      zone:
                        description: The zone to ask in, if there are no placements.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: write a zone in lower case, such as us-east5-b
                          rule: self.matches('^[a-z][a-z0-9-]*$')
                    type: object
                    x-kubernetes-validations:
                    - message: "these fields name different tiers; keep one of spot, bestEffort, provisioningModel: FLEX_START, a reservation, or on-demand (guaranteed, provisioningModel: STANDARD)"
                      rule: "((has(self.spot) || (has(self.provisioningModel) && self.provisioningModel == 'SPOT')) ? 1 : 0) + (has(self.bestEffort) ? 1 : 0) + ((has(self.provisioningModel) && self.provisioningModel == 'FLEX_START') ? 1 : 0) + ((has(self.guaranteed) || has(self.reservationName) || (has(self.provisioningModel) && self.provisioningModel in ['STANDARD', 'RESERVATION_BOUND'])) ? 1 : 0) <= 1"
                    - fieldPath: .run
                      message: >-
                        tpuq's agent is the start-up script, and a node has only one; move those
                        commands into run.script or pool.setup
                      rule: "!has(self.run) || !has(self.tpu) || self.tpu.nodeSpec.all(s, ((!has(s.node.metadata) || !s.node.metadata.exists(k, k == 'startup-script' || k == 'startup-script-url')) && (!has(s.node.metadataFrom) || !s.node.metadataFrom.exists(m, m.key == 'startup-script' || m.key == 'startup-script-url'))))"
                    - fieldPath: .run
                      message: metadata keys that start with tpuq-run- carry the run; choose another
                      rule: "!has(self.run) || !has(self.tpu) || self.tpu.nodeSpec.all(s, ((!has(s.node.metadata) || !s.node.metadata.exists(k, k.startsWith('tpuq-run-'))) && (!has(s.node.metadataFrom) || !s.node.metadataFrom.exists(m, m.key.startsWith('tpuq-run-')))))"
                    - fieldPath: .run
                      message: >-
                        under autocheckpointEnabled an unfinished trainer exits with 0, which would
                        count as success; leave it out, and have the script save checkpoints
                      rule: "!has(self.run) || !has(self.tpu) || self.tpu.nodeSpec.all(s, (!has(s.node.autocheckpointEnabled) || !s.node.autocheckpointEnabled))"
                    - fieldPath: .run
                      message: >-
                        Google takes 512 KiB of metadata in all, which the script and its variables
                        travel in; put large values in a bucket, and pass their URLs
                      rule: "!has(self.run) || (has(self.run.script) ? size(self.run.script) : 0) + (has(self.run.env) ? self.run.env.map(e, size(e.name) + (has(e.value) ? size(e.value) : 0)).sum() : 0) * 4 / 3 + (has(self.tpu) ? self.tpu.nodeSpec.map(s, (has(s.node.metadata) ? s.node.metadata.map(k, size(s.node.metadata[k])).sum() : 0)).sum() : 0) <= 480000"
                    - fieldPath: .tpu.nodeSpec
                      message: >-
                        node.schedulingConfig contradicts the request's tier; remove it, or name the
                        same tier in spec
                      rule: "!has(self.tpu) || self.tpu.nodeSpec.all(s, !has(s.node.schedulingConfig) || ((!((has(s.node.schedulingConfig.spot) && s.node.schedulingConfig.spot) || (has(s.node.schedulingConfig.provisioningModel) && s.node.schedulingConfig.provisioningModel == 'SPOT')) || (has(self.spot) || (has(self.provisioningModel) && self.provisioningModel == 'SPOT'))) && (!((has(s.node.schedulingConfig.preemptible) && s.node.schedulingConfig.preemptible)) || (has(self.spot) || (has(self.provisioningModel) && self.provisioningModel == 'SPOT')) || has(self.bestEffort)) && (!((has(s.node.schedulingConfig.reserved) && s.node.schedulingConfig.reserved) || has(s.node.schedulingConfig.reservationName) || (has(s.node.schedulingConfig.provisioningModel) && s.node.schedulingConfig.provisioningModel == 'RESERVATION_BOUND')) || (has(self.reservationName) || (has(self.guaranteed) && has(self.guaranteed.reserved) && self.guaranteed.reserved) || (has(self.provisioningModel) && self.provisioningModel == 'RESERVATION_BOUND'))) && (!((has(s.node.schedulingConfig.provisioningModel) && s.node.schedulingConfig.provisioningModel == 'STANDARD')) || (has(self.guaranteed) || has(self.reservationName) || (has(self.provisioningModel) && self.provisioningModel in ['STANDARD', 'RESERVATION_BOUND'])))))"
                    - fieldPath: .tpu
                      message: describe the TPU under tpu.nodeSpec[0].node
                      rule: has(self.tpu)
                required:
                - spec
                type: object
              updateStrategy:
                description: >-
                  What an edit of the template or the placements does to requests that are queued
                  or running.
                properties:
                  type:
                    description: >-
                      OnDelete (the default) leaves them alone. Recreate replaces them, one running
                      replica at a time. Surge does too, but the old TPU serves until the new one is
                      Ready.
                    enum:
                    - OnDelete
                    - Recreate
                    - Surge
                    type: string
                type: object
              wait:
                description: What to do when a replica has waited too long.
                properties:
                  onTimeout:
                    description: >-
                      Fail (the default) cancels and stops. FallBackToOnDemand adds an on-demand twin
                      of each cheaper request, at the on-demand price; the first to be Ready wins.
                    enum:
                    - Fail
                    - FallBackToOnDemand
                    type: string
                  returnAfter:
                    description: >-
                      Once a fallback has served this long, the cheaper placements queue again beside
                      it. The first to be Ready takes over, and the fallback is then deleted. Never by
                      default.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                  timeout:
                    description: Counted from when the replica began to wait, or from when its time window opens.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration in days, hours, minutes and seconds, such as 90s, 5h30m or 1d2h
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}([.][0-9]{1,9})?s)?$')
                type: object
                x-kubernetes-validations:
                - fieldPath: .returnAfter
                  message: "returnAfter ends a fallback; add \"onTimeout: FallBackToOnDemand\", or leave it out"
                  rule: "!has(self.returnAfter) || (has(self.onTimeout) && self.onTimeout == 'FallBackToOnDemand')"
                - fieldPath: .timeout
                  message: "say how long to wait, such as \"timeout: 2h\""
                  rule: has(self.timeout)
                - fieldPath: .timeout
                  message: >-
                    with Fail, a timeout of zero would cancel each request at once; write a longer
                    one
                  rule: "!has(self.timeout) || self.timeout.matches('[1-9]') || (has(self.onTimeout) && self.onTimeout == 'FallBackToOnDemand')"
            required:
            - template
            type: object
            x-kubernetes-validations:
            - fieldPath: .template.spec.zone
              message: name a zone in template.spec.zone, or list placements
              rule: has(self.template.spec.zone) || has(self.placements)
            - fieldPath: .stagger
              message: "with several placements, say how long each has before the next joins, such as \"stagger: 10m\"; \"stagger: 0s\" is a race, in which a loser may bill and run its start-up script"
              rule: "!has(self.placements) || size(self.placements) < 2 || has(self.stagger)"
            - fieldPath: .template.spec
              message: "choose a tier; write \"spot: {}\" for spot (the braces matter), or \"provisioningModel: STANDARD\" for on-demand"
              rule: >-
                (has(self.template.spec.spot) || has(self.template.spec.bestEffort) ||
                has(self.template.spec.guaranteed) || has(self.template.spec.reservationName) ||
                has(self.template.spec.provisioningModel)) || (has(self.placements) &&
                self.placements.all(p, (has(p.spot) || has(p.bestEffort) || has(p.guaranteed) ||
                has(p.reservationName) || has(p.provisioningModel))))
            - fieldPath: .template.spec.tpu
              message: "name the accelerator, such as \"acceleratorType: v6e-16\", here or in every placement"
              rule: >-
                (!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s,
                has(s.node.acceleratorType) || has(s.node.acceleratorConfig))) || (has(self.placements)
                && self.placements.all(p, has(p.node) && (has(p.node.acceleratorType) ||
                has(p.node.acceleratorConfig))))
            - fieldPath: .template.spec.tpu
              message: "name the runtime, such as \"runtimeVersion: v2-alpha-tpuv6e\", here or in every placement"
              rule: >-
                (!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s,
                has(s.node.runtimeVersion))) || (has(self.placements) && self.placements.all(p,
                has(p.node) && (has(p.node.runtimeVersion))))
            - fieldPath: .template.spec.zone
              message: this is a region; name one of its zones, such as us-east5-b in us-east5
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.template.spec.zone) ||
                !self.template.spec.zone.matches('^[a-z]+-[a-z]+[0-9]+$'))
            - fieldPath: .template.spec.zone
              message: this is a region; name one of its zones, such as us-east5-b in us-east5
              rule: >-
                (!has(self.template.spec.zone) ||
                !self.template.spec.zone.matches('^[a-z]+-[a-z]+[0-9]+$')) || !(!has(oldSelf.template.spec.zone) ||
                !oldSelf.template.spec.zone.matches('^[a-z]+-[a-z]+[0-9]+$'))
            - fieldPath: .template.spec.tpu.nodeSpec
              message: >-
                there is no such accelerator; write v6e-N or v5litepod-N (which is v5e) for 1,
                4, 8, 16, 32, 64, 128 or 256 chips, or v2-N, v3-N, v4-N or v5p-N for a multiple
                of 8 cores. An acceleratorConfig has the type V2, V3, V4, V5LITE_POD, V5P or V6E,
                and a topology such as 2x2x4. The Cloud TPU API does not serve TPU7x
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.template.spec.tpu) ||
                self.template.spec.tpu.nodeSpec.all(s, ((!has(s.node.acceleratorType) ||
                s.node.acceleratorType.matches('(?i)^(v5litepod|v6e)-(1|4|8|16|32|64|128|256)$') ||
                (s.node.acceleratorType.matches('(?i)^(v2|v3|v4|v5p)-[1-9][0-9]{0,4}$') &&
                int(s.node.acceleratorType.split('-')[1]) % 8 == 0)) && (!has(s.node.acceleratorConfig) ||
                (s.node.acceleratorConfig.type.matches('(?i)^(v[234]|v5lite_?pod|v5p|v6e)$') &&
                s.node.acceleratorConfig.topology.matches('^[1-9][0-9]*(x[1-9][0-9]*){1,2}$'))))))
            - fieldPath: .template.spec.tpu.nodeSpec
              message: >-
                there is no such accelerator; write v6e-N or v5litepod-N (which is v5e) for 1,
                4, 8, 16, 32, 64, 128 or 256 chips, or v2-N, v3-N, v4-N or v5p-N for a multiple
                of 8 cores. An acceleratorConfig has the type V2, V3, V4, V5LITE_POD, V5P or V6E,
                and a topology such as 2x2x4. The Cloud TPU API does not serve TPU7x
              rule: >-
                (!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s,
                ((!has(s.node.acceleratorType) ||
                s.node.acceleratorType.matches('(?i)^(v5litepod|v6e)-(1|4|8|16|32|64|128|256)$') ||
                (s.node.acceleratorType.matches('(?i)^(v2|v3|v4|v5p)-[1-9][0-9]{0,4}$') && int(s.node.acceleratorType.split('-')[1]) % 8 == 0)) &&
                (!has(s.node.acceleratorConfig) ||
                (s.node.acceleratorConfig.type.matches('(?i)^(v[234]|v5lite_?pod|v5p|v6e)$') &&
                s.node.acceleratorConfig.topology.matches('^[1-9][0-9]*(x[1-9][0-9]*){1,2}$')))))) || !(!has(oldSelf.template.spec.tpu) ||
                oldSelf.template.spec.tpu.nodeSpec.all(s, ((!has(s.node.acceleratorType) ||
                s.node.acceleratorType.matches('(?i)^(v5litepod|v6e)-(1|4|8|16|32|64|128|256)$') ||
                (s.node.acceleratorType.matches('(?i)^(v2|v3|v4|v5p)-[1-9][0-9]{0,4}$') &&
                int(s.node.acceleratorType.split('-')[1]) % 8 == 0)) && (!has(s.node.acceleratorConfig) ||
                (s.node.acceleratorConfig.type.matches('(?i)^(v[234]|v5lite_?pod|v5p|v6e)$') &&
                s.node.acceleratorConfig.topology.matches('^[1-9][0-9]*(x[1-9][0-9]*){1,2}$'))))))
            - fieldPath: .placements
              message: this is a region; name one of its zones, such as us-east5-b in us-east5
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.placements) || self.placements.all(p,
                !has(p.zone) || !p.zone.matches('^[a-z]+-[a-z]+[0-9]+$')))
            - fieldPath: .placements
              message: this is a region; name one of its zones, such as us-east5-b in us-east5
              rule: >-
                (!has(self.placements) || self.placements.all(p, !has(p.zone) ||
                !p.zone.matches('^[a-z]+-[a-z]+[0-9]+$'))) || !(!has(oldSelf.placements) ||
                oldSelf.placements.all(p, !has(p.zone) || !p.zone.matches('^[a-z]+-[a-z]+[0-9]+$')))
            - fieldPath: .placements
              message: >-
                there is no such accelerator; write v6e-N or v5litepod-N (which is v5e) for 1,
                4, 8, 16, 32, 64, 128 or 256 chips, or v2-N, v3-N, v4-N or v5p-N for a multiple
                of 8 cores. An acceleratorConfig has the type V2, V3, V4, V5LITE_POD, V5P or V6E,
                and a topology such as 2x2x4. The Cloud TPU API does not serve TPU7x
              optionalOldSelf: true
              rule: >-
                oldSelf.hasValue() || (!has(self.placements) || self.placements.all(p,
                !has(p.node) || ((!has(p.node.acceleratorType) ||
                p.node.acceleratorType.matches('(?i)^(v5litepod|v6e)-(1|4|8|16|32|64|128|256)$') ||
                (p.node.acceleratorType.matches('(?i)^(v2|v3|v4|v5p)-[1-9][0-9]{0,4}$') && int(p.node.acceleratorType.split('-')[1])
                % 8 == 0)) && (!has(p.node.acceleratorConfig) ||
                (p.node.acceleratorConfig.type.matches('(?i)^(v[234]|v5lite_?pod|v5p|v6e)$') &&
                p.node.acceleratorConfig.topology.matches('^[1-9][0-9]*(x[1-9][0-9]*){1,2}$'))))))
            - fieldPath: .placements
              message: >-
                there is no such accelerator; write v6e-N or v5litepod-N (which is v5e) for 1,
                4, 8, 16, 32, 64, 128 or 256 chips, or v2-N, v3-N, v4-N or v5p-N for a multiple
                of 8 cores. An acceleratorConfig has the type V2, V3, V4, V5LITE_POD, V5P or V6E,
                and a topology such as 2x2x4. The Cloud TPU API does not serve TPU7x
              rule: >-
                (!has(self.placements) || self.placements.all(p, !has(p.node) ||
                ((!has(p.node.acceleratorType) ||
                p.node.acceleratorType.matches('(?i)^(v5litepod|v6e)-(1|4|8|16|32|64|128|256)$') ||
                (p.node.acceleratorType.matches('(?i)^(v2|v3|v4|v5p)-[1-9][0-9]{0,4}$') && int(p.node.acceleratorType.split('-')[1]) % 8 == 0)) &&
                (!has(p.node.acceleratorConfig) ||
                (p.node.acceleratorConfig.type.matches('(?i)^(v[234]|v5lite_?pod|v5p|v6e)$') &&
                p.node.acceleratorConfig.topology.matches('^[1-9][0-9]*(x[1-9][0-9]*){1,2}$')))))) || !(!has(oldSelf.placements) ||
                oldSelf.placements.all(p, !has(p.node) || ((!has(p.node.acceleratorType) ||
                p.node.acceleratorType.matches('(?i)^(v5litepod|v6e)-(1|4|8|16|32|64|128|256)$') ||
                (p.node.acceleratorType.matches('(?i)^(v2|v3|v4|v5p)-[1-9][0-9]{0,4}$') &&
                int(p.node.acceleratorType.split('-')[1]) % 8 == 0)) && (!has(p.node.acceleratorConfig) ||
                (p.node.acceleratorConfig.type.matches('(?i)^(v[234]|v5lite_?pod|v5p|v6e)$') &&
                p.node.acceleratorConfig.topology.matches('^[1-9][0-9]*(x[1-9][0-9]*){1,2}$'))))))
            - fieldPath: .placements
              message: >-
                a placement has another family of TPU than the template's runtimeVersion is
                for; give it a node.runtimeVersion too
              optionalOldSelf: true
              rule: "oldSelf.hasValue() || (!has(self.placements) || (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v[234]-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v[234]$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v[234]-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v[234]$'))))) ? 1 : 0) + (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v5lite_?pod-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v5lite_?pod$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v5lite_?pod-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v5lite_?pod$'))))) ? 1 : 0) + (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v5p-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v5p$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v5p-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v5p$'))))) ? 1 : 0) + (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v6e-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v6e$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v6e-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v6e$'))))) ? 1 : 0) <= 1)"
            - fieldPath: .placements
              message: >-
                a placement has another family of TPU than the template's runtimeVersion is
                for; give it a node.runtimeVersion too
              rule: "(!has(self.placements) || (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v[234]-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v[234]$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v[234]-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v[234]$'))))) ? 1 : 0) + (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v5lite_?pod-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v5lite_?pod$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v5lite_?pod-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v5lite_?pod$'))))) ? 1 : 0) + (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v5p-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v5p$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v5p-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v5p$'))))) ? 1 : 0) + (((has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v6e-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v6e$'))))) || self.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v6e-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v6e$'))))) ? 1 : 0) <= 1) || !(!has(oldSelf.placements) || (((has(oldSelf.template.spec.tpu) && oldSelf.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v[234]-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v[234]$'))))) || oldSelf.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v[234]-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v[234]$'))))) ? 1 : 0) + (((has(oldSelf.template.spec.tpu) && oldSelf.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v5lite_?pod-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v5lite_?pod$'))))) || oldSelf.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v5lite_?pod-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v5lite_?pod$'))))) ? 1 : 0) + (((has(oldSelf.template.spec.tpu) && oldSelf.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v5p-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v5p$'))))) || oldSelf.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v5p-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v5p$'))))) ? 1 : 0) + (((has(oldSelf.template.spec.tpu) && oldSelf.template.spec.tpu.nodeSpec.exists(s, ((has(s.node.acceleratorType) && s.node.acceleratorType.matches('(?i)^v6e-')) || (has(s.node.acceleratorConfig) && s.node.acceleratorConfig.type.matches('(?i)^v6e$'))))) || oldSelf.placements.exists(p, has(p.node) && !has(p.node.runtimeVersion) && ((has(p.node.acceleratorType) && p.node.acceleratorType.matches('(?i)^v6e-')) || (has(p.node.acceleratorConfig) && p.node.acceleratorConfig.type.matches('(?i)^v6e$'))))) ? 1 : 0) <= 1)"
            - fieldPath: .adopt
              message: >-
                a TPU that is there already has no agent, and could take no Run; leave adopt or
                pool out
              rule: "!has(self.pool) || !(has(self.adopt))"
            - fieldPath: .maxActiveDuration
              message: >-
                a pool's TPUs come and go with its work; limit a Run with its timeout, or the
                pool with activeUntil
              rule: "!has(self.pool) || !(has(self.maxActiveDuration) && !has(self.template.spec.run))"
            - fieldPath: .parallelism
              message: replicas is the most TPUs that a pool holds; leave parallelism out
              rule: "!has(self.pool) || !(has(self.parallelism) && !has(self.template.spec.run))"
            - fieldPath: .wait.returnAfter
              message: "a Run would lose the TPU under it; leave returnAfter out: a fallback goes after idleTimeout"
              rule: "!has(self.pool) || !(has(self.wait) && has(self.wait.returnAfter))"
            - fieldPath: .updateStrategy.type
              message: >-
                a Run would lose the TPU under it; use Recreate, which replaces a pool's TPUs
                between Runs
              rule: "!has(self.pool) || !(has(self.updateStrategy) && has(self.updateStrategy.type) && self.updateStrategy.type == 'Surge')"
            - fieldPath: .template.spec.tpu
              message: >-
                Google takes 512 KiB of metadata in all, and a Run's script and variables
                travel in it; keep the node's own under 16,000 characters, and fetch the rest in
                pool.setup
              rule: "!has(self.pool) || !(!has(self.template.spec.run) && has(self.template.spec.tpu) && self.template.spec.tpu.nodeSpec.map(s, (has(s.node.metadata) ? s.node.metadata.map(k, size(s.node.metadata[k])).sum() : 0)).sum() > 16000)"
            - fieldPath: .pool
              message: >-
                tpuq's agent is the start-up script, and a node has only one; move those
                commands into run.script or pool.setup
              rule: "!has(self.pool) || !has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, ((!has(s.node.metadata) || !s.node.metadata.exists(k, k == 'startup-script' || k == 'startup-script-url')) && (!has(s.node.metadataFrom) || !s.node.metadataFrom.exists(m, m.key == 'startup-script' || m.key == 'startup-script-url'))))"
            - fieldPath: .placements
              message: >-
                tpuq's agent is the start-up script, and a node has only one; move those
                commands into run.script or pool.setup
              rule: "!(has(self.pool) || has(self.template.spec.run)) || !has(self.placements) || self.placements.all(p, !has(p.node) || ((!has(p.node.metadata) || !p.node.metadata.exists(k, k == 'startup-script' || k == 'startup-script-url')) && (!has(p.node.metadataFrom) || !p.node.metadataFrom.exists(m, m.key == 'startup-script' || m.key == 'startup-script-url'))))"
            - fieldPath: .pool
              message: metadata keys that start with tpuq-run- carry the run; choose another
              rule: "!has(self.pool) || !has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, ((!has(s.node.metadata) || !s.node.metadata.exists(k, k.startsWith('tpuq-run-'))) && (!has(s.node.metadataFrom) || !s.node.metadataFrom.exists(m, m.key.startsWith('tpuq-run-')))))"
            - fieldPath: .placements
              message: metadata keys that start with tpuq-run- carry the run; choose another
              rule: "!(has(self.pool) || has(self.template.spec.run)) || !has(self.placements) || self.placements.all(p, !has(p.node) || ((!has(p.node.metadata) || !p.node.metadata.exists(k, k.startsWith('tpuq-run-'))) && (!has(p.node.metadataFrom) || !p.node.metadataFrom.exists(m, m.key.startsWith('tpuq-run-')))))"
            - fieldPath: .pool
              message: >-
                under autocheckpointEnabled an unfinished trainer exits with 0, which would
                count as success; leave it out, and have the script save checkpoints
              rule: "!has(self.pool) || !has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, (!has(s.node.autocheckpointEnabled) || !s.node.autocheckpointEnabled))"
            - fieldPath: .placements
              message: >-
                under autocheckpointEnabled an unfinished trainer exits with 0, which would
                count as success; leave it out, and have the script save checkpoints
              rule: "!(has(self.pool) || has(self.template.spec.run)) || !has(self.placements) || self.placements.all(p, !has(p.node) || (!has(p.node.autocheckpointEnabled) || !p.node.autocheckpointEnabled))"
            - fieldPath: .matrix
              message: this makes more than 10,000 runs; split it into several sets
              rule: "!has(self.matrix) || [self.matrix.map(k, double(size(self.matrix[k])))].all(n, (size(n) > 0 ? n[0] : 1.0) * (size(n) > 1 ? n[1] : 1.0) * (size(n) > 2 ? n[2] : 1.0) * (size(n) > 3 ? n[3] : 1.0) * (size(n) > 4 ? n[4] : 1.0) * (size(n) > 5 ? n[5] : 1.0) * (size(n) > 6 ? n[6] : 1.0) * (size(n) > 7 ? n[7] : 1.0) * (size(n) > 8 ? n[8] : 1.0) * (size(n) > 9 ? n[9] : 1.0) * (size(n) > 10 ? n[10] : 1.0) * (size(n) > 11 ? n[11] : 1.0) * (size(n) > 12 ? n[12] : 1.0) * (size(n) > 13 ? n[13] : 1.0) * (size(n) > 14 ? n[14] : 1.0) * (size(n) > 15 ? n[15] : 1.0) * (has(self.parameters) ? double(size(self.parameters)) : 1.0) <= 10000.0)"
            - fieldPath: .matrix
              message: a name is in both matrix and parameters; keep it in one
              rule: "!has(self.matrix) || !has(self.parameters) || self.parameters.all(p, self.matrix.all(k, !(k in p)))"
            - fieldPath: .parameters
              message: >-
                parameters has variables for a script; add template.spec.run, or write replicas
                instead
              rule: "!has(self.parameters) || has(self.template.spec.run)"
            - fieldPath: .replicas
              message: >-
                there is one run for each entry of parameters; leave replicas out, and edit
                that instead
              rule: "!has(self.parameters) || self.replicas == 1"
            - fieldPath: .matrix
              message: >-
                matrix has variables for a script; add template.spec.run, or write replicas
                instead
              rule: "!has(self.matrix) || has(self.template.spec.run)"
            - fieldPath: .replicas
              message: >-
                there is one run for each entry of matrix; leave replicas out, and edit that
                instead
              rule: "!has(self.matrix) || self.replicas == 1"
            - fieldPath: .requeue.runFailures
              message: this counts the failures of a script; add template.spec.run, or leave it out
              rule: "!(has(self.requeue) && has(self.requeue.runFailures)) || has(self.template.spec.run)"
            - fieldPath: .maxFailures
              message: this counts the failures of a script; add template.spec.run, or leave it out
              rule: "!has(self.maxFailures) || has(self.template.spec.run)"
            - fieldPath: .template.spec.run.retryOn
              message: "retryOn picks the failures to retry; add how often, such as \"requeue: {runFailures: 3}\""
              rule: "!(has(self.template.spec.run) && has(self.template.spec.run.retryOn)) || (has(self.requeue) && has(self.requeue.runFailures))"
            - fieldPath: .replicas
              message: "a read-write disk attaches to one replica only; give each of dataDisks \"mode: READ_ONLY\", or keep one replica"
              rule: "(has(self.matrix) ? (has(self.parallelism) ? self.parallelism : 1000) : has(self.parameters) ? size(self.parameters) : self.replicas) <= 1 || ((!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, !has(s.node.dataDisks) || s.node.dataDisks.all(d, has(d.mode) && d.mode == 'READ_ONLY'))) && (!has(self.placements) || self.placements.all(p, !has(p.node) || !has(p.node.dataDisks) || p.node.dataDisks.all(d, has(d.mode) && d.mode == 'READ_ONLY'))))"
            - message: >-
                wait.returnAfter and Surge give a replica two TPUs for a moment, and only one
                can have a read-write disk; leave returnAfter out, and use Recreate
              rule: "!((has(self.wait) && has(self.wait.returnAfter)) || (has(self.updateStrategy) && has(self.updateStrategy.type) && self.updateStrategy.type == 'Surge')) || ((!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, !has(s.node.dataDisks) || s.node.dataDisks.all(d, has(d.mode) && d.mode == 'READ_ONLY'))) && (!has(self.placements) || self.placements.all(p, !has(p.node) || !has(p.node.dataDisks) || p.node.dataDisks.all(d, has(d.mode) && d.mode == 'READ_ONLY'))))"
            - fieldPath: .replicas
              message: a cidrBlock serves one replica only; leave it out, or keep one replica
              rule: "(has(self.matrix) ? (has(self.parallelism) ? self.parallelism : 1000) : has(self.parameters) ? size(self.parameters) : self.replicas) <= 1 || ((!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, !has(s.node.cidrBlock))) && (!has(self.placements) || self.placements.all(p, !has(p.node) || !has(p.node.cidrBlock))))"
            - message: >-
                wait.returnAfter and Surge give a replica two TPUs for a moment, and only one
                can have a cidrBlock; leave returnAfter out, and use Recreate
              rule: "!((has(self.wait) && has(self.wait.returnAfter)) || (has(self.updateStrategy) && has(self.updateStrategy.type) && self.updateStrategy.type == 'Surge')) || ((!has(self.template.spec.tpu) || self.template.spec.tpu.nodeSpec.all(s, !has(s.node.cidrBlock))) && (!has(self.placements) || self.placements.all(p, !has(p.node) || !has(p.node.cidrBlock))))"
            - fieldPath: .adopt
              message: a TPU that is there already would not run the script; leave adopt or run out
              rule: "!has(self.adopt) || !has(self.template.spec.run)"
            - fieldPath: .wait.returnAfter
              message: >-
                the script would run twice, and its first TPU be deleted under it; leave
                returnAfter or run out
              rule: "!(has(self.wait) && has(self.wait.returnAfter)) || !has(self.template.spec.run)"
            - fieldPath: .updateStrategy.type
              message: >-
                the script would run twice, and its first TPU be deleted under it; use Recreate
                or OnDelete
              rule: "!(has(self.updateStrategy) && has(self.updateStrategy.type) && self.updateStrategy.type == 'Surge') || !has(self.template.spec.run)"
            - fieldPath: .template
              message: "this leaves no room for status: metadata, run and parameters may have 1,200,000 characters in all, less 400 for each replica of a set; move large values to a ConfigMap, and name it in metadataFrom"
              rule: "(has(self.template.spec.tpu) ? self.template.spec.tpu.nodeSpec.map(s, (has(s.node.metadata) ? s.node.metadata.map(k, size(s.node.metadata[k])).sum() : 0)).sum() : 0) + (has(self.template.metadata) ? (has(self.template.metadata.annotations) ? self.template.metadata.annotations.map(k, size(self.template.metadata.annotations[k])).sum() : 0) : 0) + (has(self.placements) ? self.placements.map(p, has(p.node) ? (has(p.node.metadata) ? p.node.metadata.map(k, size(p.node.metadata[k])).sum() : 0) : 0).sum() : 0) + (has(self.template.spec.run) ? (has(self.template.spec.run.script) ? size(self.template.spec.run.script) : 0) + (has(self.template.spec.run.env) ? self.template.spec.run.env.map(e, size(e.name) + (has(e.value) ? size(e.value) : 0)).sum() : 0) : 0) + (has(self.parameters) ? self.parameters.map(p, p.map(k, size(k) + size(p[k])).sum()).sum() : 0) + (has(self.matrix) ? 300000 + self.matrix.map(k, self.matrix[k].map(v, size(v)).sum()).sum() : 0) + (has(self.pool) && has(self.pool.setup) ? size(self.pool.setup) : 0) + (has(self.adopt) ? 400 * size(self.adopt) : 0) + 400 * (has(self.matrix) ? (has(self.parallelism) ? self.parallelism : 1000) : has(self.parameters) ? size(self.parameters) : self.replicas) <= 1200000"
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a template's name is a label on Pods; use at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
