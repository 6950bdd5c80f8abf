//! `kwokctl route`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use kwok::{Cluster, Result, Route, Routed};

use crate::context::Context;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").args(["to", "delete"]))]
pub(crate) struct Args {
    /// Such as service/web; without it, the routes are listed
    #[arg(value_parser = parse_service, requires = "change")]
    service: Option<String>,
    /// The Service's namespace
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// Where the program listens: PORT, or IP:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address, requires = "service")]
    to: Option<SocketAddr>,
    /// Write tls.crt, tls.key and ca.crt there, and have the apiserver trust them
    #[arg(long, value_name = "DIR", requires = "to")]
    cert_dir: Option<PathBuf>,
    /// Only this port of the Service
    #[arg(long, requires = "service")]
    port: Option<u16>,
    /// Remove the route
    #[arg(long, requires = "service")]
    delete: bool,
}

fn parse_service(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        None => Ok(text.to_owned()),
        Some(("service" | "services" | "svc", name)) => Ok(name.to_owned()),
        Some(_) => Err("write it as service/NAME, with the namespace after -n"),
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost").unwrap_or(text);
    match port.strip_prefix(':').unwrap_or(port).parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .parse()
            .map_err(|_| "write it like 9443 or 127.0.0.1:9443"),
    }
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (cluster, printer) = (context.existing().await?, &context.printer);
    let namespace = &args.namespace;
    let Some(service) = args.service.filter(|_| args.delete || args.to.is_some()) else {
        return list(cluster, context);
    };
    let Some(to) = args.to else {
        let what = format!("the Service {namespace}/{service}");
        if context.dry_run {
            printer.comment(format_args!("Remove the route of {what}"));
        } else if cluster.unroute(namespace, &service, args.port).await? {
            printer.info(format_args!("Removed the route of {what}"));
        } else {
            printer.warn(format_args!("{what} has no such route"));
        }
        return Ok(());
    };
    let mut route = Route::new(namespace, &service, to);
    if let Some(port) = args.port {
        route = route.port(port);
    }
    if let Some(directory) = &args.cert_dir {
        route = route.certificate_directory(directory);
    }
    if context.dry_run {
        cluster.check_route(&route)?;
        if let Some(directory) = &args.cert_dir {
            printer.comment(format_args!(
                "Issue a certificate to {}",
                directory.display()
            ));
        }
        printer.comment(format_args!("Route {route}"));
        return Ok(());
    }
    cluster.route(&route).await?;
    printer.info(format_args!("Routed {route}"));
    if let Some(directory) = &args.cert_dir {
        printer.info(format_args!(
            "Serve tls.crt and tls.key from {}",
            directory.display()
        ));
    }
    Ok(())
}

fn list(cluster: &Cluster, context: &Context) -> Result<()> {
    let row = |route: Routed| {
        let port = route.port.map_or("all".to_owned(), |port| port.to_string());
        let component = route.component.unwrap_or_else(|| "-".to_owned());
        [route.namespace, route.service, port, route.to, component]
    };
    let rows: Vec<_> = cluster.routes()?.into_iter().map(row).collect();
    let header = ["NAMESPACE", "SERVICE", "PORT", "TO", "COMPONENT"];
    context.printer.table(header, &rows);
    Ok(())
}
