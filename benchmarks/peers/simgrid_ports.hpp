// What the SimGrid programs share: hosts on a switch, and how a run is timed and reported.
#pragma once

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include <simgrid/s4u.hpp>

namespace s4u = simgrid::s4u;

// Hosts with one port up and one down each. A transfer crosses two ports, and pays the latency once.
inline std::vector<s4u::Host*> hosts_on_a_switch(int count, double bandwidth_gbps, double latency_us) {
  s4u::NetZone* zone = s4u::create_star_zone("switch");
  std::vector<s4u::Host*> hosts;
  for (int i = 0; i < count; i++) {
    const std::string name = std::to_string(i);
    s4u::Host* host = zone->create_host(name, 1.0)->seal();
    const s4u::Link* up = zone->create_link("up" + name, bandwidth_gbps * 1e9)->set_latency(latency_us * 1e-6)->seal();
    const s4u::Link* down = zone->create_link("down" + name, bandwidth_gbps * 1e9)->seal();
    zone->add_route(host->get_netpoint(), nullptr, nullptr, nullptr, {s4u::LinkInRoute(up)}, false);
    zone->add_route(nullptr, host->get_netpoint(), nullptr, nullptr, {s4u::LinkInRoute(down)}, false);
    hosts.push_back(host);
  }
  zone->seal();
  return hosts;
}

// Times queueing and simulating. Starting the process, reading input and building the platform are not counted.
template <typename Queue> void run_and_report(const s4u::Engine& engine, Queue queue) {
  const auto start = std::chrono::steady_clock::now();
  queue();
  engine.run();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("{\"seconds\": %.9f, \"time_us\": %.6f}\n", seconds.count(), s4u::Engine::get_clock() * 1e6);
}
