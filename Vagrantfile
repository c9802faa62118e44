# Two machines: `peer` has rxe and the stock RDMA programs, and `rockfall` has the .deb of `./x package`.
# They share a network for RoCE, and another for ssh that no fault touches. See docs/remote.md.

Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  config.vm.synced_folder ".", "/vagrant", disabled: true

  config.vm.provider :libvirt do |libvirt|
    libvirt.cpus = 2
    libvirt.memory = 3072
  end

  config.vm.provider :virtualbox do |virtualbox|
    virtualbox.cpus = 2
    virtualbox.memory = 3072
    # rockfall's device may have a MAC address of its own.
    virtualbox.customize ["modifyvm", :id, "--nicpromisc2", "allow-vms"]
  end

  isolated_network = lambda do |machine, name, **options|
    machine.vm.network :private_network,
                       virtualbox__intnet: name,
                       libvirt__network_name: name,
                       libvirt__dhcp_enabled: false,
                       libvirt__forward_mode: "veryisolated",
                       **options
  end

  config.vm.define "peer" do |peer|
    peer.vm.hostname = "peer"
    # The provisioning scripts set eth1 up. Vagrant wants an address for it even so.
    isolated_network.call(peer, "rockfall-roce", ip: "192.0.2.2", auto_config: false)
    isolated_network.call(peer, "rockfall-ssh", ip: "198.51.100.2")
    peer.vm.provision "rxe", type: :shell, path: "lab/vagrant/rxe.sh", args: %w[eth1 192.0.2.2/24], run: "always"
  end

  config.vm.define "rockfall", primary: true do |rockfall|
    rockfall.vm.hostname = "rockfall"
    isolated_network.call(rockfall, "rockfall-roce", ip: "192.0.2.10", auto_config: false)
    isolated_network.call(rockfall, "rockfall-ssh", ip: "198.51.100.10")
    rockfall.ssh.forward_agent = true

    deb = Dir.glob("target/debian/rockfall_*.deb", base: __dir__).max_by { |it| File.mtime("#{__dir__}/#{it}") }
    rockfall.trigger.before [:up, :provision, :reload] do |trigger|
      trigger.ruby { abort "There is no rockfall to install. Run `./x package` first." unless deb }
    end
    rockfall.vm.provision "deb", type: :file, source: deb, destination: "rockfall.deb" if deb
    rockfall.vm.provision "install", type: :shell, path: "lab/vagrant/rockfall.sh", run: "always",
                                     args: %w[/home/vagrant/rockfall.deb eth1]
  end
end
