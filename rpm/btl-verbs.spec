# Builds for the Open MPI that pkgconf finds, so load its module first:
#
#   module load mpi/openmpi-x86_64
#   rpmbuild -tb btl-verbs-0.1.0.tar.xz --define "openmpi_source $PWD/openmpi-4.1.1.tar.bz2"
#
# Leave the definition out only if that Open MPI has its development headers.

%global openmpi_series %(pkgconf --modversion ompi-c 2>/dev/null | cut -d. -f1,2)

# The libraries are private: one is a plugin, and the others are preloaded.
%global __provides_exclude_from /(btl-verbs|softib)/.*[.]so$
# Open MPI's libraries lie outside the loader's path, so our files name their folder.
%global __brp_check_rpaths %{nil}

Name:           btl-verbs
Version:        0.1.0
Release:        1%{?dist}
Summary:        Open MPI transport for InfiniBand and other verbs fabrics
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.xz

BuildRequires:  gcc gcc-c++ make meson >= 1.0.0 pkgconf
BuildRequires:  pkgconfig(hwloc) >= 2.1 pkgconfig(libevent_core)
BuildRequires:  pkgconfig(libibverbs) pkgconfig(librdmacm)
Requires:       python3

%description
A byte transfer layer (BTL) that stock Open MPI %{openmpi_series} loads as a component. It
stripes over a host's ports, and keeps a job alive when a link fails.

btl-verbs-mpirun starts a job over the component. Other commands check the
fabric, show what a job is waiting for, and move traffic off a port. softib is
a software fabric for trying all this without an adapter.

%prep
%setup -q

%build
CFLAGS="%{optflags}" meson setup build --buildtype plain -Dtests=disabled \
    --prefix %{_prefix} --libdir %{_libdir} --libexecdir %{_libexecdir} \
    %{?openmpi_source:-Dopenmpi_source=%{openmpi_source}}
meson compile -C build

%install
meson install -C build --no-rebuild --destdir %{buildroot}

%files
%license COPYING
%doc README.md docs/*.md docs/*.svg
%{_bindir}/*
%{_libdir}/btl-verbs
%{_prefix}/lib/softib
%{_libexecdir}/btl-verbs
%{_datadir}/btl-verbs
%{_datadir}/modulefiles/btl-verbs
%{_mandir}/man?/*
