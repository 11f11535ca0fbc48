# The keys of a machine config, in Talos 1.7 to 1.13.
# `[x]` is a list of x, and `{"*": x}` a map with free keys. `argument` is text, or a list of it.
main:
  version: text
  debug: flag
  persist: flag
  machine:
    type: text
    token: text
    ca: &pair {crt: text, key: text}
    acceptedCAs: [{crt: text}]
    certSANs: [text]
    controlPlane: {controllerManager: {disabled: flag}, scheduler: {disabled: flag}}
    kubelet:
      image: text
      clusterDNS: [text]
      extraArgs: &arguments {"*": argument}
      extraMounts:
        - destination: text
          type: text
          source: text
          options: [text]
          uidMappings: &mappings [{containerID: number, hostID: number, size: number}]
          gidMappings: *mappings
      extraConfig: &free {"*": any}
      credentialProviderConfig: *free
      defaultRuntimeSeccompProfileEnabled: flag
      registerWithFQDN: flag
      nodeIP: {validSubnets: [text]}
      skipNodeRegistration: flag
      disableManifestsDirectory: flag
    pods: [*free]
    network:
      hostname: text
      interfaces:
        - interface: text
          deviceSelector: &device {busPath: text, hardwareAddr: text, permanentAddr: text, pciID: text, driver: text, physical: flag}
          addresses: [text]
          cidr: text
          routes: &routes [{network: text, gateway: text, source: text, metric: number, mtu: number}]
          bond:
            {interfaces: [text], deviceSelectors: [*device], arpIPTarget: [text], mode: text, xmitHashPolicy: text,
             lacpRate: text, adActorSystem: text, arpValidate: text, arpAllTargets: text, primary: text,
             primaryReselect: text, failOverMac: text, adSelect: text, miimon: number, updelay: number, downdelay: number,
             arpInterval: number, resendIgmp: number, minLinks: number, lpInterval: number, packetsPerSlave: number,
             numPeerNotif: number, tlbDynamicLb: number, allSlavesActive: number, useCarrier: flag,
             adActorSysPrio: number, adUserPortKey: number, peerNotifyDelay: number}
          bridge: {interfaces: [text], stp: {enabled: flag}, vlan: {vlanFiltering: flag}}
          bridgePort: {master: text}
          mtu: number
          dhcp: flag
          ignore: flag
          dummy: flag
          dhcpOptions: &dhcp {routeMetric: number, ipv4: flag, ipv6: flag, duidv6: text}
          wireguard:
            privateKey: text
            listenPort: number
            firewallMark: number
            peers: [{publicKey: text, endpoint: text, persistentKeepaliveInterval: text, allowedIPs: [text]}]
          vip: &vip {ip: text, equinixMetal: {apiToken: text}, hcloud: {apiToken: text}}
          vlans: [{addresses: [text], cidr: text, routes: *routes, dhcp: flag, vlanId: number, mtu: number, vip: *vip, dhcpOptions: *dhcp}]
      nameservers: [text]
      searchDomains: [text]
      extraHostEntries: [{ip: text, aliases: [text]}]
      kubespan:
        enabled: flag
        advertiseKubernetesNetworks: flag
        allowDownPeerBypass: flag
        harvestExtraEndpoints: flag
        mtu: number
        filters: {endpoints: [text], excludeAdvertisedNetworks: [text]}
      disableSearchDomain: flag
    disks: [{device: text, partitions: [{size: any, mountpoint: text}]}]
    install:
      disk: text
      diskSelector: {size: text, name: text, model: text, serial: text, modalias: text, uuid: text, wwid: text, type: text, busPath: text}
      extraKernelArgs: [text]
      image: text
      extensions: [{image: text}]
      bootloader: flag
      wipe: flag
      legacyBIOSSupport: flag
      grubUseUKICmdline: flag
    files: [{content: text, permissions: number, path: text, op: text}]
    env: &texts {"*": text}
    time: {disabled: flag, servers: [text], bootTimeout: text}
    sysctls: *texts
    sysfs: *texts
    registries:
      mirrors: {"*": {endpoints: [text], overridePath: flag, skipFallback: flag}}
      config:
        "*":
          tls: {clientIdentity: *pair, ca: text, insecureSkipVerify: flag}
          auth: {username: text, password: text, auth: text, identityToken: text}
    systemDiskEncryption:
      state: &encryption
        provider: text
        keys: [{static: {passphrase: text}, nodeID: *free, kms: {endpoint: text}, slot: number, tpm: {checkSecurebootStatusOnEnroll: flag}}]
        cipher: text
        keySize: number
        blockSize: number
        options: [text]
      ephemeral: *encryption
    features:
      rbac: flag
      stableHostname: flag
      kubernetesTalosAPIAccess: {enabled: flag, allowedRoles: [text], allowedKubernetesNamespaces: [text]}
      apidCheckExtKeyUsage: flag
      diskQuotaSupport: flag
      kubePrism: {enabled: flag, port: number}
      hostDNS: {enabled: flag, forwardKubeDNSToHost: flag, resolveMemberNames: flag}
      imageCache: {localEnabled: flag}
      nodeAddressSortAlgorithm: text
    udev: {rules: [text]}
    logging: {destinations: [{endpoint: text, format: text, extraTags: *texts}]}
    kernel: {modules: [{name: text, parameters: [text]}]}
    seccompProfiles: [{name: text, value: *free}]
    baseRuntimeSpecOverrides: *free
    nodeLabels: *texts
    nodeAnnotations: *texts
    nodeTaints: *texts
  cluster:
    id: text
    secret: text
    controlPlane: {endpoint: text, localAPIServerPort: number}
    clusterName: text
    network:
      cni: {name: text, urls: [text], flannel: {extraArgs: [text], kubeNetworkPoliciesEnabled: flag}}
      dnsDomain: text
      podSubnets: [text]
      serviceSubnets: [text]
    token: text
    aescbcEncryptionSecret: text
    secretboxEncryptionSecret: text
    ca: *pair
    acceptedCAs: [{crt: text}]
    aggregatorCA: *pair
    serviceAccount: {key: text}
    apiServer:
      image: text
      extraArgs: *arguments
      extraVolumes: &volumes [{hostPath: text, mountPath: text, readonly: flag}]
      env: *texts
      certSANs: [text]
      disablePodSecurityPolicy: flag
      admissionControl: [{name: text, configuration: *free}]
      auditPolicy: *free
      resources: &resources {requests: *free, limits: *free}
      authorizationConfig: [{type: text, name: text, webhook: *free}]
    controllerManager: {image: text, extraArgs: *arguments, extraVolumes: *volumes, env: *texts, resources: *resources}
    proxy: {disabled: flag, image: text, mode: text, extraArgs: *arguments}
    scheduler: {image: text, extraArgs: *arguments, extraVolumes: *volumes, env: *texts, resources: *resources, config: *free}
    discovery: {enabled: flag, registries: {kubernetes: {disabled: flag}, service: {disabled: flag, endpoint: text}}}
    etcd: {image: text, ca: *pair, extraArgs: *arguments, subnet: text, advertisedSubnets: [text], listenSubnets: [text]}
    coreDNS: {disabled: flag, image: text}
    externalCloudProvider: {enabled: flag, manifests: [text]}
    extraManifests: [text]
    extraManifestHeaders: *texts
    inlineManifests: [{name: text, contents: text}]
    adminKubeconfig: {certLifetime: text}
    allowSchedulingOnMasters: flag
    allowSchedulingOnControlPlanes: flag

# The other documents, by kind, with their top-level keys. The node checks what is inside those.
kinds:
  BlackholeRouteConfig: [name, metric]
  BondConfig: [name, hardwareAddr, links, bondMode, miimon, updelay, downdelay, useCarrier, xmitHashPolicy, arpInterval, arpIpTargets, nsIp6Targets, arpValidate, arpAllTargets, lacpRate, failOverMac, adSelect, adActorSysPrio, adUserPortKey, adLACPActive, primaryReselect, resendIGMP, minLinks, lpInterval, packetsPerSlave, numPeerNotif, tlbLogicalLb, allSlavesActive, peerNotifDelay, missedMax, up, mtu, addresses, routes, multicast]
  BridgeConfig: [name, hardwareAddr, links, stp, vlan, up, mtu, addresses, routes, multicast]
  DHCPv4Config: [name, routeMetric, ignoreHostname, clientIdentifier, duidRaw]
  DHCPv6Config: [name, routeMetric, ignoreHostname, clientIdentifier, duidRaw]
  DummyLinkConfig: [name, hardwareAddr, up, mtu, addresses, routes, multicast]
  EnvironmentConfig: [variables]
  EthernetConfig: [name, features, rings, channels, wakeOnLan]
  EventSinkConfig: [endpoint]
  ExistingVolumeConfig: [name, discovery, mount]
  ExtensionServiceConfig: [name, configFiles, environment]
  ExternalVolumeConfig: [name, filesystemType, mount]
  HCloudVIPConfig: [name, link, apiToken]
  HostnameConfig: [auto, hostname]
  ImageVerificationConfig: [rules]
  KmsgLogConfig: [name, url]
  KubeSpanConfig: [enabled, advertiseKubernetesNetworks, allowDownPeerBypass, harvestExtraEndpoints, mtu, filters]
  KubeSpanEndpointsConfig: [extraAnnouncedEndpoints]
  Layer2VIPConfig: [name, link]
  LinkAliasConfig: [name, selector]
  LinkConfig: [name, up, mtu, addresses, routes, multicast]
  NetworkDefaultActionConfig: [ingress]
  NetworkRuleConfig: [name, portSelector, ingress]
  OOMConfig: [triggerExpression, cgroupRankingExpression, strictCgroupClassOrdering, sampleInterval]
  PCIDriverRebindConfig: [name, targetDriver]
  RawVolumeConfig: [name, provisioning, encryption]
  RegistryAuthConfig: [name, username, password, auth, identityToken]
  RegistryMirrorConfig: [name, endpoints, skipFallback]
  RegistryTLSConfig: [name, clientIdentity, ca, insecureSkipVerify]
  ResolverConfig: [nameservers, searchDomains]
  RoutingRuleConfig: [name, src, dst, table, action, iifName, oifName, fwMark, fwMask]
  SideroLinkConfig: [apiUrl, uniqueToken]
  StaticHostConfig: [name, hostnames]
  SwapVolumeConfig: [name, provisioning, encryption]
  TCPProbeConfig: [name, interval, failureThreshold, endpoint, timeout]
  TimeSyncConfig: [enabled, bootTimeout, ntp, ptp]
  TrustedRootsConfig: [name, certificates]
  UserVolumeConfig: [name, volumeType, provisioning, filesystem, encryption, mount]
  VLANConfig: [name, vlanID, vlanMode, parent, up, mtu, addresses, routes, multicast]
  VRFConfig: [name, hardwareAddr, links, table, up, mtu, addresses, routes, multicast]
  VolumeConfig: [name, provisioning, encryption, mount]
  WatchdogTimerConfig: [device, timeout]
  WireguardConfig: [name, privateKey, listenPort, firewallMark, peers, up, mtu, addresses, routes, multicast]
  ZswapConfig: [maxPoolPercent, shrinkerEnabled]
